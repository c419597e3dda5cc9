"""The kernel SVM: its kernels, its solver and the search for C and gamma."""

from fusion.model.fusers.svm.fuser import KernelSVM

__all__ = ["KernelSVM"]
