site_name: laplax
site_description: Laplace approximations in JAX
use_directory_urls: false # so that the built manual opens from disk

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Which function and rule: choosing.md
  - Uses:
      - Bayesian posteriors: bayesian.md
      - Mixed models: latents.md
      - Spatial models: spatial.md
      - Sums of risks: sums.md
      - jit, vmap and GPUs: pipelines.md
      - From TMB: tmb.md
  - Methods:
      - The mathematics: mathematics.md
      - Rules: rules.md
      - The structure of the Hessian: structures.md
  - Look up:
      - Arguments and results: arguments.md
      - Reference: api.md
      - Failures and limits: failures.md
  - Benchmarks:
      - Against peers: benchmarks.md
      - The whole surface: surface.md
  - Architecture: architecture.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.snippets: { check_paths: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            inherited_members: true
            members_order: source
            filters: ["!^_", "!^of$"]
            docstring_section_style: list
            # The fields of a class that `pytree` makes are not seen as its parameters.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
