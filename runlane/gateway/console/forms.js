// Builds a form from a JSON Schema. A field left blank is left out, so the agent's default applies.

import { parseJson } from "./api.js";
import { asText, h } from "./dom.js";

const MAX_DEPTH = 4; // a schema may refer to itself

/**
 * Returns `{node, read}`. `read(true)` is for a request, which may set only fields marked `x-open`
 * (or any, if `isOpen`); `read(false)` is for a preset.
 */
export function schemaForm(name, root, { value, isOpen = false } = {}) {
  return field(root, { root, name, path: name, value, isOpen, isRequired: isOpen, depth: 0 });
}

function field(declared, at) {
  const schema = resolve(declared, at.root);
  at = { ...at, isOpen: at.isOpen || Boolean(schema["x-open"]) };
  return schema.properties && at.depth < MAX_DEPTH ? fieldset(schema, at) : leaf(schema, at);
}

/** Follows references, and sees an optional value as the value. */
function resolve({ $ref, ...schema }, root) {
  if ($ref) return { ...resolve(root.$defs?.[$ref.split("/").pop()] ?? {}, root), ...schema };
  const { anyOf, ...rest } = schema;
  const choices = anyOf?.filter((each) => each.type !== "null");
  return choices?.length === 1 ? { ...resolve(choices[0], root), ...rest } : schema;
}

function fieldset(schema, at) {
  const fields = Object.entries(schema.properties).map(([name, each]) => {
    const isRequired = at.isRequired && Boolean(schema.required?.includes(name));
    const place = { name, path: `${at.path}.${name}`, value: at.value?.[name], isRequired, depth: at.depth + 1 };
    return [name, field(each, { ...at, ...place })];
  });
  return {
    node: fields.length > 0 && h("fieldset", h("legend", at.name), fields.map(([, each]) => each.node)),
    read(isRequest) {
      const given = fields.map(([name, each]) => [name, each.read(isRequest)]).filter(([, v]) => v !== undefined);
      return given.length || at.isRequired ? Object.fromEntries(given) : undefined;
    },
  };
}

function leaf(schema, at) {
  const { input, parse } = control(schema, at);
  input.name = at.path;
  const initial = input.value;
  const marks = [at.isRequired && at.depth > 0 && h("span.tag", "required"), !at.isOpen && h("span.tag", "preset only")];
  return {
    node: h("label", h("span", at.name, marks), input, schema.description && h("small.quiet", schema.description)),
    read(isRequest) {
      if (isRequest && !at.isOpen) {
        if (input.value === initial) return undefined;
        throw new Error(`${at.path}: only a preset can set this; save one, and run that`);
      }
      if (input.value === "" && !input.validity.badInput) return undefined;
      try {
        return parse(input.value);
      } catch (error) {
        throw new Error(`${at.path}: ${error.message}`);
      }
    },
  };
}

function control(schema, { value, depth }) {
  const placeholder = schema.default == null ? "" : asText(schema.default);
  const choices = schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" && [true, false]);
  const written = value === undefined ? "" : JSON.stringify(value);
  if (choices) {
    const options = choices.map((each) => h("option", { value: JSON.stringify(each) }, asText(each)));
    const blank = h("option", { value: "" }, placeholder && `default: ${placeholder}`);
    return { input: Object.assign(h("select", blank, options), { value: written }), parse: parseJson };
  }
  if (schema.type === "string") {
    return { input: h("textarea", { value: value ?? "", placeholder, rows: depth ? 1 : 4 }), parse: String };
  }
  if (schema.type === "integer" || schema.type === "number") {
    const limits = { step: schema.type === "integer" ? 1 : "any", min: schema.minimum ?? "", max: schema.maximum ?? "" };
    return { input: h("input", { type: "number", value: written, placeholder, ...limits }), parse: parseNumber };
  }
  const hint = placeholder || `JSON ${schema.type ?? "value"}`;
  return { input: h("textarea.code", { value: written, placeholder: hint, rows: 2 }), parse: parseJson };
}

function parseNumber(text) {
  if (text === "") throw new Error("this is not a number");
  return /^-?[1-9]\d*$/.test(text) ? parseJson(text) : Number(text);
}
