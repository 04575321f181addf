FROM python:3.12-slim AS jupyter
RUN pip install --no-cache-dir --disable-pip-version-check \
      jupyter-server ipykernel biopython matplotlib openpyxl pandas pillow pypdf python-docx \
      python-pptx requests scikit-learn scipy sympy \
 && useradd --create-home --uid 1000 agent
USER agent
WORKDIR /home/agent

FROM node:22-slim AS search
RUN npm install --global --no-audit --no-update-notifier mcp-searxng@1.16.0
USER node

FROM node:22-slim AS browser
ENV PLAYWRIGHT_BROWSERS_PATH=/browsers PATH=/app/node_modules/.bin:$PATH
RUN npm install --prefix /app --no-audit --no-update-notifier @playwright/mcp@0.0.86 \
 && playwright-core install --with-deps chromium
USER node
WORKDIR /home/node
