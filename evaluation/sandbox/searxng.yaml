use_default_settings: true
server:
  limiter: false
search:
  formats: [html, json] # both search tools ask for JSON
