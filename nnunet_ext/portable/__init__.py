"""Portable models: a folder that predicts anywhere, without nnU-Net's folders and without running code of its own."""
