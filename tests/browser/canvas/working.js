// A person's own work: a terminal, the editor, credentials, and going back.

import assert from "node:assert/strict";
import { api } from "../pages.js";
import {
  button,
  confirm,
  dialog,
  holds,
  isFocused,
  link,
  look,
  MARKUP,
  section,
  sh,
  tabTo,
} from "./steps.js";

export async function typing(page, { project }) {
  const card = section(page, "Terminals");
  await tabTo(page, button(card, "New terminal"));
  await page.keyboard.press("Enter");
  await card.locator("textarea:focus").waitFor({ state: "attached" });
  await page.keyboard.type("echo from the terminal >typed.txt; printf '\\e[31m%s\\e[0m\\n' $((6 * 7))red\n");
  // Colour needs a style sheet that xterm.js writes, which the policy must not have refused.
  const red = await card.getByText("42red", { exact: true }).evaluate((it) => getComputedStyle(it).color);
  const [r, g, b] = red.match(/\d+/g).map(Number);
  assert.ok(r > g + 50 && r > b + 50, red);
  await holds(project, "typed.txt", "from the terminal\n");
  await page
    .getByRole("banner")
    .getByText(/^Saved .* ago, pushed .* ago$/)
    .waitFor();

  // The replay of a query must not be answered again.
  await page.keyboard.type("seq 30000; printf '\\e[6n'; read -rsd R; echo asked$((1 + 1))\n");
  await card.getByText("asked2", { exact: true }).waitFor();
  await button(card, "New terminal").click();
  await card.getByRole("button", { name: "Shell 2", pressed: true }).waitFor();
  await button(card, "Shell 1").click();
  await card.getByText("asked2", { exact: true }).waitFor();
  await card.locator("textarea:focus").waitFor({ state: "attached" });
  await page.keyboard.type("echo clean$((1 + 2))\n");
  await card.getByText("clean3", { exact: true }).waitFor();

  await page.keyboard.press("Shift+Escape");
  assert.equal(await page.evaluate(() => document.activeElement.ariaLabel), "Resize Terminals");
}

export async function editing(page, { project }) {
  const [card, path] = [section(page, "Files"), `${MARKUP}.txt`];
  await button(card, "New").click();
  await page.keyboard.type(`${path}\n`);
  const editor = card.getByLabel(`Content of ${path}`);
  await editor.fill("from the editor");

  await link(page, "All projects").click();
  await button(page, "Download them").waitFor();
  await look(page, "draft");
  await page.goBack();
  assert.equal(await editor.inputValue(), "from the editor");

  await sh(project, `echo theirs >'${path}'`);
  await editor.press("Control+s");
  await card.getByText("Someone changed or deleted this file").waitFor();
  await look(page, "editor-conflict");
  await holds(project, path, "theirs\n");
  await button(card, "Overwrite with mine").click();
  await card.getByText("No changes").waitFor();
  await holds(project, path, "from the editor");
  await button(card, "Back to the files").click();
  await button(card, path).waitFor();
  assert.ok(await isFocused(card));
}

export async function uploading(page, { project }) {
  const card = section(page, "Files");
  await sh(project, "mkdir folder; echo old >taken.txt");
  const files = { "taken.txt": "new", folder: "x", "mixed.txt": "a\r\nb\n" };
  const chosen = Object.entries(files).map(([name, text]) => ({
    name,
    mimeType: "",
    buffer: Buffer.from(text),
  }));
  await card.locator("input[type=file]").setInputFiles(chosen);
  await dialog(page).getByText("taken.txt").waitFor();
  await confirm(page, "Replace");
  await card.getByRole("alert").filter({ hasText: "folder is not uploaded" }).waitFor();
  await holds(project, "taken.txt", "new");
  await button(card, "mixed.txt").click();
  await card.getByText("has mixed line ends").waitFor();
  await button(card, "Back to the files").click();
}

export async function credentials(page, { project }) {
  const [card, value] = [section(page, "Credentials"), "a-value-that-only-the-machine-sees"];
  await button(card, "Connect one").click();
  await dialog(page).getByLabel("Name").fill("SHOP_KEY");
  await dialog(page).getByLabel("Value").fill(value);
  await look(page, "credential");
  await confirm(page, "Connect");
  await card.getByText("SHOP_KEY").waitFor();
  assert.equal(await sh(project, `[ "$SHOP_KEY" = ${value} ] && echo given`), "given\n");
}

export async function restoring(page, { project }) {
  const { commit } = await api(`POST /v1/projects/${project.id}/checkpoints?wait=true`);
  await sh(project, "rm typed.txt cart.js");
  const files = section(page, "Files");
  await button(files, "cart.js").waitFor({ state: "detached" });

  const card = section(page, "Checkpoints");
  await card.getByRole("button", { name: `Restore ${commit.slice(0, 7)}` }).click();
  await look(page, "restore");
  await confirm(page, "Restore");
  await card.getByText("Restored").waitFor();
  await button(files, "cart.js").waitFor();
  await holds(project, "typed.txt", "from the terminal\n");
}
