# Publishes the book. In the repository's settings, set the source of Pages to "GitHub Actions".
name: Publish the book

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages
  cancel-in-progress: false

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write # for the branch `launch`
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: make book ARGS="--repository $GITHUB_REPOSITORY"
      - name: Put the students' notebooks on the branch that Binder and Colab open
        run: |
          export GIT_INDEX_FILE="$RUNNER_TEMP/launch-index"
          git --work-tree=_build/launch add --all
          commit=$(git -c user.name=bcare -c user.email= commit-tree "$(git write-tree)" -m "Built from $GITHUB_SHA")
          git push --force origin "$commit:refs/heads/launch"
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
