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
  - Get a first answer:
      - Tutorial: tutorial.md
      - Install: installing.md
      - Questions and answers: questions.md
      - Providers: providers.md
      - Use a chat model: chat.md
      - The local model: local-model.md
      - Recipes: recipes.md
      - Rank, or choose among thousands: ranking.md
      - Agents, SQL and pipes: agents.md
  - Process a file:
      - Answer a file or a data frame: batches.md
      - Go faster by packing rows: packing.md
      - Cap what you spend: cost.md
      - Measure accuracy: evaluation.md
      - Calibrate the answers: calibration.md
      - Count shares: shares.md
      - Teach a local model: learning.md
      - Reading and writing tables: tables.md
  - Run a service:
      - Run a service: services.md
      - Run a gateway: gateway.md
      - Clients: clients.md
      - Errors, timeouts and retries: errors.md
      - Cache answers: caching.md
      - Stay within a rate limit: rate-limits.md
      - Keep records: records.md
      - Logs, spans and metrics: observability.md
      - Test your code: testing.md
  - Extend Minos:
      - Write a stage, a provider or an adapter: extending.md
      - Run the core on your own event loop: embedding.md
      - Architecture: architecture.md
  - Reference:
      - Python: reference.md
      - The command: cli.md
      - Settings: configuration.md
      - Stored formats: formats.md
      - Performance: performance.md
