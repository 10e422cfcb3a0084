"use strict";

const vscode = require("vscode");

/** @param {vscode.ExtensionContext} context */
exports.activate = (context) => {
  const registration = vscode.debug.registerDebugAdapterDescriptorFactory("wavetrap", {
    createDebugAdapterDescriptor({ workspaceFolder }) {
      const program = vscode.workspace.getConfiguration("wavetrap", workspaceFolder).get("path", "wavetrap");
      return new vscode.DebugAdapterExecutable(program, ["dap"], { cwd: workspaceFolder?.uri.fsPath });
    },
  });
  context.subscriptions.push(registration);
};
