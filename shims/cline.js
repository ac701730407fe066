// reprieve's plugin for Cline. It sends what Cline would send to a hook file.
import { ask } from "./hook.js";

/** @typedef {{ role: string, content: { text?: string }[] }} Message */
/** @typedef {{ conversationId?: string, agentId: string, messages: Message[] }} Snapshot */
/** @typedef {{ snapshot: Snapshot, toolCall: { toolCallId: string, toolName: string }, input: unknown }} ToolContext */

let root = process.cwd();

/** @type {(hookName: string, snapshot: Snapshot, fields?: object) => Record<string, any>} */
const tell = (hookName, { conversationId, agentId }, fields) =>
  ask({ hookName, taskId: conversationId ?? agentId, workspaceRoots: [root], ...fields });

/** @param {ToolContext} context */
const call = ({ toolCall, input }) => ({ id: toolCall.toolCallId, name: toolCall.toolName, input });

export default {
  name: "reprieve",
  manifest: { capabilities: ["hooks"] },
  /** @type {(api: unknown, context: { workspaceInfo?: { rootPath?: string } }) => void} */
  setup: (_, { workspaceInfo }) => {
    root = workspaceInfo?.rootPath ?? root;
  },
  hooks: {
    /** @param {{ snapshot: Snapshot }} context */
    beforeRun: ({ snapshot }) => {
      const parts = snapshot.messages.filter(({ role }) => role === "user").flatMap(({ content }) => content);
      const prompt = parts.map(({ text }) => /<user_input[^>]*>(.*)<\/user_input>/s.exec(text ?? "")?.[1]).findLast(Boolean);
      tell("agent_start", snapshot);
      tell("prompt_submit", snapshot, { userPromptSubmit: { prompt } });
    },
    /** @param {{ snapshot: Snapshot }} context */
    afterRun: ({ snapshot }) => void tell("agent_end", snapshot),
    /** @param {ToolContext} context */
    beforeTool: (context) => {
      const { failure, errorMessage, overrideInput } = tell("tool_call", context.snapshot, { tool_call: call(context) });
      return failure || errorMessage ? { skip: true, reason: failure || errorMessage } : { input: overrideInput };
    },
    /** @param {ToolContext} context */
    afterTool: (context) => ({ appendContext: tell("tool_result", context.snapshot, { tool_result: call(context) }).context }),
  },
};
