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
ENV NODE_ENV=production
WORKDIR /opt/berth
COPY package.json package-lock.json ./
RUN npm ci --omit=dev --ignore-scripts
COPY --from=build /opt/berth/dist dist
USER node
WORKDIR /app
# Node itself, with no shell or npm in between, so that SIGTERM reaches it.
ENTRYPOINT ["node", "/opt/berth/dist/cli/berth.js"]
CMD ["serve"]
