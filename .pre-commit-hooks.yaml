- id: metal-lint
  name: workbench lint
  description: Say what Apple's compiler would refuse in Metal files.
  entry: workbench lint
  language: python
  files: (?i)\.metal$
