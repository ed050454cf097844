# The berth command, serving the project in /app. See docs/deploying.md.
# From this repository's root: docker build -f ops/Dockerfile -t mcp-berth .
FROM node:22-slim AS build
WORKDIR /opt/berth
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY scripts scripts
COPY framework framework
RUN npm run build

FROM node:22-slim
RUN apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/*
ENV NODE_ENV=production
WORKDIR /opt/berth
COPY package.json package-lock.json ./
RUN npm ci --omit=dev --ignore-scripts
COPY --from=build /opt/berth/dist dist
USER node
WORKDIR /app
# tini passes signals on, as a shell or npm would not, and reaps what a dead upstream leaves behind.
ENTRYPOINT ["tini", "-s", "--", "node", "/opt/berth/dist/cli/berth.js"]
CMD ["serve"]
