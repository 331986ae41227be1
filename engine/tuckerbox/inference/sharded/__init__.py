"""A cell set whose cells lie on the machines of a cluster. Sweeps, solvers and kernels are the usual ones."""
