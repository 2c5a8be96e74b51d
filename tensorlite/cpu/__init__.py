"""All that knows of lanes, LLVM and Numba. Another back end would be a package beside this one."""
