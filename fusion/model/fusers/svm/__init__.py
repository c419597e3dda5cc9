"""The kernel SVM: its kernels, its solver and the search for C and gamma."""
