site_name: nnunet_ext
site_description: Published 2D segmentation networks for nnU-Net v2, and honest comparisons.
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc:
      permalink: true
nav:
  - index.md
  - Start: [installation.md, tutorial.md, how-to.md]
  - Data: [datasets.md, case-tables.md, dicom.md]
  - Training: [fast-recipe.md, settings.md, long-runs.md]
  - Judging and predicting: [comparing.md, predicting.md, confidence.md, sharing.md]
  - Networks: [edldnet.md, xccnet.md, rivals.md, adding-a-network.md, reproduce.md]
  - Measurements: [results.md, performance.md]
  - Reference: [commands.md, python.md, api.md, architecture.md]
