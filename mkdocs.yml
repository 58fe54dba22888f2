site_name: euler_jax
site_description: Batched simulation of EULER, with exact regret, on finite-horizon tabular MDPs
site_dir: build/site
strict: true
use_directory_urls: false  # so that the built pages also open from the disk
hooks: [scripts/site_hooks.py]  # the front page, the changelog, the API reference and the equations
watch: [README.md, CHANGELOG.md, euler_jax]
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    primary: indigo

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false  # One entry may describe several arguments, or one of **options.
            docstring_section_style: list
            extensions: [scripts/site_hooks.py:ApiDetails]
            filters: ["!^_"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - admonition
  - pymdownx.arithmatex: {generic: true, inline_syntax: [dollar], block_syntax: [dollar]}
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 2}

nav:
  - Overview: index.md
  - tutorial.md
  - Guides:
      - simulating.md
      - models.md
      - comparing.md
      - leaping.md
      - exploration.md
      - sweeps.md
      - own-agent.md
      - core.md
      - worst.md
  - Reference:
      - euler.md
      - agents.md
      - environments.md
      - backends.md
      - performance.md
      - API:
          - api/euler_jax.md
          - api/agents.md
          - api/envs.md
          - api/stats.md
          - api/plots.md
          - api/sweep.md
          - api/core.md
      - changelog.md
  - Internals:
      - concepts.md
      - contributing.md
  - Appendix:
      - paper.md
      - worst-findings.md
      - Experiments:
          - paper/method.md
          - paper/square_root.md
          - paper/variance.md
          - paper/largest_return.md
          - paper/worst_case.md
          - paper/horizon_free.md
          - paper/successor_range.md
          - paper/benchmark_variance.md
          - paper/chain.md
          - paper/deterministic.md
          - paper/contextual_bandit.md
          - paper/sample_complexity.md
          - paper/bracket_holds.md
          - paper/bracket_closes.md
          - paper/decomposition.md
          - paper/total_variance.md
          - paper/admissible.md
          - paper/onset.md
          - paper/correction.md
          - paper/roots.md
          - paper/departures.md
          - paper/rivals.md
          - paper/long_runs.md
          - paper/stopping.md
