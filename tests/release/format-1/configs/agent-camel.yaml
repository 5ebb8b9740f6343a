# No agent level, camelCase, and the other names of two keys.
model: openai/shop-model
baseUrl: http://models.invalid/v1
apiKeyEnv: SHOP_KEY
maxOutputTokens: 800
reasoningEffort: high
extraHeaders: {X-Team: shop}
extraBody: {top_k: 3}
promptCaching: true
systemPrompt: Tür auf 🚪
spec: own-spec.yaml
tools: ["released_shop:nap", "released_shop:deploy"]
toolTimeout: 50
parallelToolCalls: true
maxConcurrentTools: 0
maxTurns: 7
maxTokenBudget: 0
maxDuration: 600000
loopDetection: {exemptTools: nap, maxRepeatsBeforeNudge: 1, maxRepeatsBeforeReprompt: 2, maxRepeatsBeforeStop: 3}
policies:
  - {tool: deploy, requires: nap, resetBy: deploy, neverAfter: deploy, atMost: 1}
maxRetries: 0
retryDelay: 2s
idleTimeout: 0
hooks: ["released_shop:stamp"]
hookTimeout: 5m
