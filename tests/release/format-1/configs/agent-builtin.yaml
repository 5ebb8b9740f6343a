agent:
  model: ollama/qwen3
  base_url: http://models.invalid/v1
  tools: {builtin: true}
