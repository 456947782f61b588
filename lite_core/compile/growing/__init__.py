"""Values that only grow, from call to call or from step to step of a loop, and so are appended to in place."""
