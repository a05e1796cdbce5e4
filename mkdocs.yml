site_name: phi-lite
theme: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Speed up a program:
      - accelerate.md
      - graphs.md
      - programs.md
      - performance.md
  - Call the ops:
      - guide.md
      - ops.md
      - frameworks.md
      - equivalents.md
      - cpu.md
      - cuda.md
      - dask.md
      - tracing.md
  - Add a kernel:
      - kernel-tutorial.md
      - conformance.md
      - tuning.md
  - Bring up a device:
      - bring-up.md
      - torch-device.md
      - xpu.md
  - Reference:
      - plugin-interface.md
      - api.md
      - cli.md
      - support.md
      - limits.md
  - Change phi-lite:
      - architecture.md
      - contributing.md
