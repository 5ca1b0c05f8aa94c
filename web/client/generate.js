// Writes src/generated from the two servers' OpenAPI descriptions.

import { mkdir, readFile, rename, writeFile } from "node:fs/promises";
import openapiTS, { astToString } from "openapi-typescript";

const here = (path) => new URL(path, import.meta.url);
const descriptions = { api: "../../openapi.json", arbiter: "../../arbiter/openapi.json" };

await mkdir(here("src/generated"), { recursive: true });
for (const [name, path] of Object.entries(descriptions)) {
  const description = JSON.parse(await readFile(here(path), "utf8"));
  const types = await openapiTS(description, { defaultNonNullable: false, emptyObjectsUnknown: true });
  // In one step, since another build may be reading it.
  const draft = here(`src/generated/${name}.${process.pid}`);
  await writeFile(draft, astToString(types));
  await rename(draft, here(`src/generated/${name}.ts`));
}
