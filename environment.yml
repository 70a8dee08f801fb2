# micromamba create -f environment.yml, or the same with conda or mamba, from this folder.
name: bcare
channels: [conda-forge]
dependencies:
  - python=3.12
  - accelerate
  - jupyter-book<2
  - jupyterlab
  - pandas>=3
  - papermill
  - pip
  - pooch
  - pytorch-cpu>=2.11
  - scikit-learn
  - seaborn
  - sentencepiece
  - statsmodels
  - transformers>=5
  - pip:
      # This project, and those of its dependencies that conda-forge lacks.
      - -e .[models,lab]
