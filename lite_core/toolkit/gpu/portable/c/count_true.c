// Counts the true elements of each part of each row.

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED int total;
    EACH_JOB (job, a.jobs) {
        int row = job, own = 0;
        const unsigned first = min((unsigned)DIVMOD(row, a.parts) * a.part_length, (unsigned)a.n);
        if (MEMBER == 0) total = 0;
        BARRIER;
        IN_GROUP (i, min(a.part_length, a.n - (int)first)) own += x[row * a.n + first + i] != 0;
        if (own) ATOMIC_ADD(&total, own);
        BARRIER;
        if (MEMBER == 0) tallies[job] = total;
    }
}
