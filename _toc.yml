format: jb-book
root: book/introduction
parts:
  - caption: Start here
    chapters:
      - glob: notebooks/00_*
      - file: book/scorecard
      - file: book/explorer
  - caption: The reproduction
    chapters:
      - glob: notebooks/0[1-9]_*
      - glob: notebooks/1[0-2]_*
  - caption: Beyond the paper
    chapters:
      - glob: notebooks/1[3-57]_*
  - caption: Using it
    chapters:
      - glob: notebooks/1[689]_*
      - file: book/parameters
      - file: book/teaching
  - caption: The manual
    chapters:
      - file: docs/commands
      - file: docs/ranking
      - file: docs/verifiers
      - file: docs/review
      - file: docs/audits
      - file: docs/models
      - file: docs/endpoints
      - file: docs/scaling
      - file: docs/formats
      - file: docs/benchmarks
      - file: docs/architecture
  - caption: Reference
    chapters:
      - file: book/glossary
      - file: book/api
      - file: book/status
      - file: book/references
