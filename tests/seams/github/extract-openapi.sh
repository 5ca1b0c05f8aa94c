#!/usr/bin/env bash
# Regenerates openapi.json: the operations that Berth uses, from GitHub's OpenAPI description,
# with their schemas turned into JSON Schema. Needs npm and jq, and downloads 30 MB.
set -euo pipefail

package=@octokit/openapi@24.0.0
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

tar -xzf "$(npm pack --silent "$package")" package/generated/api.github.com.json package/LICENSE

jq --sort-keys --arg package "$package" --rawfile licence package/LICENSE '
  . as $root
  | def target: if has("$ref") then . as $link | $root | getpath($link["$ref"] | split("/")[1:]) else . end;

    # Only the keywords that validate. OpenAPI 3.0 has `nullable` where JSON Schema has a type.
    def schema(link):
      if has("$ref") then link else
        .nullable as $nullable
        | with_entries(select(.key | IN("type", "format", "enum", "required", "properties", "items",
            "additionalProperties", "allOf", "anyOf", "oneOf", "minimum", "maximum", "minLength", "maxLength",
            "minItems", "maxItems", "pattern")))
        | (.properties // empty)[] |= schema(link)
        | (.allOf // empty, .anyOf // empty, .oneOf // empty)[] |= schema(link)
        | (.items, .additionalProperties | objects) |= schema(link)
        | if $nullable then {anyOf: [{type: "null"}, .]} else . end
      end;
    def reply: schema({"$ref": ("#/$defs/" + (.["$ref"] | split("/") | last))});

    # GitHub ignores a field that it does not know, so a misspelt one must fail here.
    def inlined: schema(target | inlined);
    def request: inlined | walk(if type == "object" and .type == "object" then .additionalProperties = false else . end);

    def body: target | .content["application/json"].schema // empty;
    def links: .. | objects | .["$ref"] // empty | split("/") | last;
    def definitions($names):
      ($names | map({(.): ($root.components.schemas[.] | reply)}) | add) as $found
      | ($names + [$found | links] | unique) as $needed
      | if $needed == $names then $found else definitions($needed) end;

    [ "GET /user", "POST /user/repos", "GET /orgs/{org}", "POST /orgs/{org}/repos",
      "GET /orgs/{org}/installation", "POST /app/installations/{installation_id}/access_tokens",
      "GET /repos/{owner}/{repo}", "PUT /repos/{owner}/{repo}/actions/permissions",
      "GET /repositories/{id}" ]
  | map({key: ., value: (split(" ") as [$method, $path] | $root.paths[$path][$method | ascii_downcase])})
  | (map(select(.value) | .value |= {
      request: ((.requestBody // empty | body | request) // {type: "null"}),
      responses: (.responses | map_values((body | reply) // {type: "null"}))
    }) | from_entries) as $operations
  | {
      "$comment": "Extracted by extract-openapi.sh from the npm package \($package). Do not edit.",
      licence: $licence,
      undescribed: map(select(.value | not) | .key),
      operations: $operations,
      "$defs": definitions([$operations | links] | unique)
    }
' package/generated/api.github.com.json >openapi.json
mv openapi.json "$here/openapi.json"
