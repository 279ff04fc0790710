# Add this to Kueue's configuration. Without it, the tests of rewritten requests are skipped.
resources:
  excludeResourcePrefixes: [ephemeral-storage, network.example.com/]
  transformations:
    - input: nvidia.com/mig-1g.5gb
      strategy: Replace
      outputs: {example.com/gpu-memory: 5}
    - input: nvidia.com/mig-2g.10gb
      strategy: Replace
      outputs: {example.com/gpu-memory: 10}
    - input: example.com/tpu
      strategy: Retain
      outputs: {example.com/credits: 2}
    - input: example.com/license
      strategy: Replace
