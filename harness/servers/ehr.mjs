// Medplum's HL7 receiver and FHIR router, and both FHIR validators, on loopback. ehr.py drives it through /test/.
import { createPublicKey, randomUUID, verify } from "node:crypto";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { createRequire } from "node:module";
import net from "node:net";
import { text } from "node:stream/consumers";
import tls from "node:tls";

const [modules, certificate, key] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const core = require("@medplum/core");
const { readJson } = require("@medplum/definitions");
const { FhirRouter, MemoryRepository } = require("@medplum/fhir-router");
const { Hl7Connection } = require("@medplum/hl7");
const { Fhir } = require("fhir");

const definitions = readJson("fhir/r4/profiles-resources.json");
const fullCapabilities = definitions.entry.find((entry) => entry.resource.id === "base").resource;
core.indexStructureDefinitionBundle(readJson("fhir/r4/profiles-types.json"));
core.indexStructureDefinitionBundle(definitions);
core.indexSearchParameterBundle(readJson("fhir/r4/search-parameters.json"));
const router = new FhirRouter();
const secondValidator = new Fhir();

let repository, state;
function reset() {
  repository = new MemoryRepository();
  // `acks` and `faults` are used up one by one. With `tokens`, a request needs one of them.
  state = { messages: [], acks: [], faults: [], urls: [], invalid: [], tokens: null, publicKey: null, assertions: [] };
  state.capabilities = fullCapabilities;
}

function receiveHl7(socket) {
  const connection = new Hl7Connection(socket);
  connection.addEventListener("message", ({ message }) => {
    state.messages.push(message.segments.map((segment) => segment.fields.map((field) => field.components)));
    const [ackCode, error] = (state.acks.shift() ?? "AA").split(" "); // Such as "AE 204".
    const errSegment = error && core.Hl7Segment.parse(`ERR|||${error}|E`);
    ackCode === "lost" ? socket.destroy() : connection.send(message.buildAck({ ackCode, errSegment }));
  });
}

function faultsOf(resource) {
  const second = secondValidator.validate(resource, { errorOnUnexpected: true }).messages;
  const faults = second
    .filter((each) => ["error", "fatal"].includes(each.severity))
    .map((each) => `fhir: ${each.message}`);
  try {
    core.validateResource(resource);
  } catch (error) {
    faults.push(`medplum: ${error.message}`);
  }
  return faults;
}

function grantToken(form, endpoint) {
  const [head, body, signature] = form.client_assertion.split(".");
  const [header, claims] = [head, body].map((part) => JSON.parse(Buffer.from(part, "base64url")));
  const signer = { key: createPublicKey(state.publicKey), dsaEncoding: "ieee-p1363" };
  const life = claims.exp - Date.now() / 1000;
  const isGood =
    verify("sha384", Buffer.from(`${head}.${body}`), signer, Buffer.from(signature, "base64url")) &&
    header.alg === { rsa: "RS384", ec: "ES384" }[signer.key.asymmetricKeyType] &&
    form.grant_type === "client_credentials" &&
    form.client_assertion_type === "urn:ietf:params:oauth:client-assertion-type:jwt-bearer" &&
    claims.aud === endpoint &&
    claims.iss === claims.sub &&
    life > 0 &&
    life <= 300 &&
    !state.assertions.some((earlier) => earlier.jti === claims.jti);
  if (!isGood) return [400, { error: "invalid_client" }];
  state.assertions.push({ ...header, ...claims, scope: form.scope });
  state.tokens.push(randomUUID());
  return [200, { access_token: state.tokens.at(-1), token_type: "bearer", expires_in: state.tokenSeconds ?? 300 }];
}

async function route(method, url, body) {
  const request = { method, url, pathname: "", body, params: {}, query: {}, config: { transactions: true } };
  const [outcome, resource] = await router.handleRequest(request, repository);
  return [core.getStatus(outcome), resource ?? outcome];
}

async function answer(request) {
  const { method, url, headers } = request;
  const raw = await text(request);
  const isForm = headers["content-type"]?.includes("urlencoded");
  const body = isForm ? Object.fromEntries(new URLSearchParams(raw)) : raw && JSON.parse(raw);
  if (url === "/test/reset") return [200, reset() ?? {}];
  if (url === "/test/state") return [200, { ...Object.assign(state, body), capabilities: undefined }];
  if (url === "/test/validate") return [200, faultsOf(body)];
  if (url.startsWith("/test/")) return route(method, url.slice("/test".length), body);

  state.urls.push(url);
  const endpoint = `${request.socket.encrypted ? "https" : "http"}://${headers.host}/token`;
  if (url === "/token") return grantToken(body, endpoint);
  if (url === "/r4/.well-known/smart-configuration") return [200, { token_endpoint: state.endpoint ?? endpoint }];
  if (url === "/r4/metadata") return [200, state.capabilities];
  if (state.tokens && !state.tokens.some((token) => headers.authorization === `Bearer ${token}`)) return [401, {}];
  if (url !== "/r4") return url.startsWith("/r4/") ? route(method, url.slice("/r4".length), body) : [404, {}];
  state.invalid.push(...faultsOf(body));
  const fault = state.faults.shift();
  if (Array.isArray(fault)) return fault;
  const written = await route(method, "/", body);
  return fault === "lost" ? null : written;
}

async function serveFhir(request, response) {
  const answered = await answer(request).catch((error) => [500, { error: String(error) }]);
  if (!answered) return request.socket.destroy();
  const [status, body] = answered;
  response.writeHead(status).end(typeof body === "string" ? body : JSON.stringify(body));
}

reset();
const identity = { cert: readFileSync(certificate), key: readFileSync(key) };
const servers = {
  hl7: net.createServer(receiveHl7),
  "hl7+tls": tls.createServer(identity, receiveHl7),
  "fhir+http": http.createServer(serveFhir),
  "fhir+https": https.createServer(identity, serveFhir),
};
const ports = {};
for (const [scheme, server] of Object.entries(servers)) {
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  ports[scheme] = server.address().port;
}
console.log(JSON.stringify(ports));
process.stdin.on("end", process.exit).resume();
