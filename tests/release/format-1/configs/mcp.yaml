mcpServers:
  editor: {type: stdio, command: serve, autoApprove: [search], description: From an editor, timeout: 45000}
  other: {transport: streamable-http, httpUrl: "http://tools.invalid/a", alwaysAllow: true, enabled: true}
  third: {serverUrl: "http://tools.invalid/b", timeout: 20}
  resting: {command: serve, enabled: false}
agent:
  model: ollama/qwen3
  mcp_servers:
    files: {command: python, args: [server.py, 2], cwd: ., env: {LEVEL: 3}, allow: [search], approval: true}
    tracker:
      url: http://tools.invalid/mcp
      headers: {Authorization: "Bearer ${SHOP_KEY}", X-Team: "${env:SHOP_NO_SUCH_VARIABLE:-shop}"}
      timeout: 30s
    old: {command: serve, disabled: true}
