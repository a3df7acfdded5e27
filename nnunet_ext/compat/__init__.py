"""Every patch of nnU-Net, torch or Python, and every use of their private names, each with its reason.

tests/compat has a test for each, which fails when the upstream changes. The one patch that isn't here is in
`nnunet_ext.discovery`, which every Python process loads at its start.
"""
