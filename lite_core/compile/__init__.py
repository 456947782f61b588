"""From a reader's graph to one whose nodes have kernels: portable passes, then placement."""
