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
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_bases: false
            show_submodules: false
            filters: ["!^_"]
            docstring_options:
              warnings: false
