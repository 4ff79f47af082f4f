site_name: jaxuq
theme: readthedocs
nav:
  - index.md
  - calibration.md
  - your-data.md
  - your-simulator.md
  - choosing.md
  - checks.md
  - surrogates.md
  - gaussian-processes.md
  - identification.md
  - clusters.md
  - adding-a-sampler.md
  - adding-a-surrogate.md
  - drive.md
  - glaser.md
  - benchmarks.md
  - architecture.md
  - reference.md
hooks:
  - docs/hooks.py
exclude_docs: hooks.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            separate_signature: true
            filters: ["!^_"]
            docstring_options:
              warnings: false
