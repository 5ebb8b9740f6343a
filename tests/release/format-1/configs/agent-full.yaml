version: 1
agent:
  provider: openai
  model: shop-model
  base_url: http://models.invalid/v1
  api_key: key-from-the-file
  temperature: 0.5
  max_output_tokens: 900
  reasoning_effort: low
  extra_headers: {X-Team: shop}
  extra_body: {seed: 7}
  prompt_caching: false
  system: You ship services.
  tools: [read_file, edit_file, "released_shop:nap", "released_shop:deploy"]
  tool_timeout: 50ms
  parallel_tool_calls: false
  max_concurrent_tools: 4
  max_iterations: 20
  max_token_budget: 90000
  max_duration: 1h30m
  loop_detection:
    enabled: false
    match: arguments
    exempt_tools: [nap]
    max_repeats_before_nudge: 3
    max_repeats_before_reprompt: 6
    max_repeats_before_stop: 8
  policies:
    - {tool: deploy, requires: [nap, read_file], reset_by: [edit_file], at_most: 2}
    - {tool: edit_file, never_after: deploy}
    - {tool: read_file, argument: path, allow: ['docs/.*'], deny: ['.*\.env']}
  max_retries: 5
  retry_delay: 250
  idle_timeout: 90s
  hooks: ["released_shop:Stamp"]
  hook_timeout: 2d
