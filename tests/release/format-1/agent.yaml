agent:
  model: ollama/qwen3
  system: You ship services.
  spec: spec.yaml
  maxIterations: 20
  max_duration: 5m
  loop_detection: {match: outcome, max_repeats_before_nudge: 2}
  policies:
    - {tool: deploy, requires: run_tests, at_most: 1}
