name: conv-explorer
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - jupyterlab>=4.2
  - ipywidgets>=8.1
  - anywidget>=0.9
  - pytorch-cpu>=2.11
  - matplotlib-base>=3.8
  - numba>=0.61
  - numpy>=2.2.5
  - pillow
  - platformdirs
  - pygments
  - pyyaml
  - tqdm
  - pip
