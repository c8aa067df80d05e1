format: jb-book
root: book/intro
parts:
  - caption: Before you start
    chapters:
      - file: book/notation
  - caption: I. Theory
    numbered: 1
    chapters:
      - file: book/theory/01-generalization-gap
      - file: book/theory/02-information-bounds
      - file: book/theory/03-averaging-models
      - file: book/theory/04-bregman-losses
      - file: book/theory/05-linear-models
      - file: book/theory/06-lipschitz-losses
      - file: book/theory/07-privacy-and-communication
      - file: book/theory/08-many-rounds
      - file: book/theory/09-estimating-a-bound
  - caption: II. Practice
    numbered: 1
    chapters:
      - file: book/practice/10-federated-averaging
      - file: book/practice/11-languages-as-clients
      - file: book/practice/12-classification
      - file: book/practice/13-masked-language-modelling
      - file: book/practice/14-translation
      - file: book/practice/15-what-pretraining-buys
      - file: book/practice/16-your-own-data
        sections:
          - file: book/practice/one-round-is-enough
      - file: book/practice/17-a-real-federation
  - caption: Interlude. Theory for Part II
    chapters:
      - file: book/theory/many-passes
      - file: book/theory/lag-and-drift
  - caption: III. Theory meets practice
    numbered: 1
    chapters:
      - file: book/bridge/18-the-law-on-real-text
      - file: book/bridge/19-privacy-and-bandwidth-budgets
      - file: book/bridge/20-a-certificate
  - caption: Reference
    chapters:
      - file: book/reference/running
      - file: book/reference/classifying
      - file: book/reference/parameters
      - file: book/reference/results
      - file: book/reference/data
      - file: book/reference/corpora
      - file: book/reference/paper-scale
      - file: book/reference/federation
      - file: book/reference/deployment
      - file: book/reference/extending
      - file: book/reference/api
      - file: book/reference/theory-api
      - file: book/reference/docstrings
      - file: book/reference/performance
      - file: book/reference/theory-paper
      - file: book/reference/contributing
      - file: book/reference/glossary
      - file: book/reference/bibliography
