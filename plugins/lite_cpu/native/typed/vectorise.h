// Comes first in each file of plain loops. Without traps, a choice between two floats needs no branch.
#if !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#pragma GCC optimize("tree-vectorize", "vect-cost-model=dynamic", "no-trapping-math", "no-math-errno", \
                     "no-strict-aliasing")
#endif
