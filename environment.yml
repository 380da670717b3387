# conda env create -f environment.yml && conda activate mvmiss && make reproduce PYTHON=python
name: mvmiss
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - make
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[test]
