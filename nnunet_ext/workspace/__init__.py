"""What lies in nnU-Net's three folders, whether we or nnU-Net wrote it. Only this package knows the files' names."""
