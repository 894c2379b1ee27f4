site_name: Minos
theme: readthedocs
strict: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
hooks: [.ci/site_hook.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            filters: ["!^_"]
nav:
  - index.md
  - Learn:
      - Tutorial: tutorial.md
  - How to:
      - Install: installing.md
      - Recipes: recipes.md
      - Answer a file or a frame: batches.md
      - Go faster by packing rows: packing.md
      - Rank, or choose among thousands: ranking.md
      - Measure and compare: evaluation.md
      - Learn from your labels: learning.md
      - Use a chat model: chat.md
      - Fall back and escalate: routing.md
      - Run a service: services.md
      - Cap what you spend: cost.md
      - Keep records: records.md
      - Cache answers: caching.md
      - Test your code: testing.md
      - Extend Minos: extending.md
      - Embed the core: embedding.md
  - Reference:
      - Python: reference.md
      - The command: cli.md
      - Questions and answers: questions.md
      - Providers: providers.md
      - The local model: local-model.md
      - Clients: clients.md
      - Errors: errors.md
      - The pipeline: pipeline.md
      - Rate limits: rate-limits.md
      - Settings: configuration.md
      - Logs, spans and metrics: observability.md
  - Background:
      - Architecture: architecture.md
      - Performance: performance.md
