// An app to preview, run in a machine as `node app.mjs ADDRESS PORT`. It says what reaches it.

import { createHash } from "node:crypto";
import { createServer } from "node:http";
import { Readable } from "node:stream";

const seen = [];

const routes = {
  "/": (_, response) => response.setHeader("content-type", "text/html").end("<h1>The app</h1>"),
  "/seen": (_, response) => response.end(JSON.stringify(seen)),
  "/echo": ({ method, url, headers }, response) => response.end(JSON.stringify({ method, url, headers })),
  "/answer": (_, response, query) => response.writeHead(200, [...query].flat()).end("answered"),
  "/mirror": (request, response) => request.pipe(response),
  "/refuse": (_, response) => response.writeHead(413, { connection: "close" }).end("too much"),
  "/events": (_, response) => response.setHeader("content-type", "text/event-stream").write("data: first\n\n"),
  "/half": (_, response) => response.write("half", () => response.destroy()),
  "/garbage": (request) => request.socket.end("this is not HTTP\r\n\r\n"),
  "/flood": (_, response) => {
    const chunk = Buffer.alloc(1 << 16);
    new Readable({ read() { this.push(chunk); } }).pipe(response);
  },
};

const server = createServer((request, response) => {
  const url = new URL(`http://app${request.url}`);
  seen.push(url.pathname);
  const route = routes[url.pathname] ?? (() => response.writeHead(404).end("the app has no such page"));
  route(request, response, url.searchParams);
});

// After the handshake it sends back every byte.
server.on("upgrade", ({ url, headers }, socket) => {
  seen.push(url);
  const key = `${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
  const head = [
    "HTTP/1.1 101 Switching Protocols",
    "Connection: Upgrade",
    "Upgrade: websocket",
    `Sec-WebSocket-Accept: ${createHash("sha1").update(key).digest("base64")}`,
  ];
  socket.on("error", () => {}).write(`${head.join("\r\n")}\r\n\r\n`);
  socket.pipe(socket);
});

server.listen(Number(process.argv[3]), process.argv[2]);
