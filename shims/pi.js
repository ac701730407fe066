// reprieve's extension for Pi.
import { ask, withShims, withTrace } from "./hook.js";

/** @typedef {{ cwd: string, sessionManager: { getSessionId(): string } }} Context */

/** @type {(name: string, context: Context, fields?: object) => Record<string, any>} */
const tell = (name, { cwd, sessionManager }, fields) =>
  ask({ hook_event_name: name, session_id: sessionManager.getSessionId(), cwd, ...fields });

/** @param {{ on(name: string, handler: (event: any, context: Context) => unknown): void }} pi */
export default (pi) => {
  pi.on("session_start", (_, context) => {
    tell("SessionStart", context);
    process.env.PATH = withShims(process.env.PATH);
  });
  pi.on("before_agent_start", ({ prompt }, context) => void tell("UserPromptSubmit", context, { prompt }));
  pi.on("agent_end", (_, context) => void tell("Stop", context));
  pi.on("tool_call", ({ toolName, toolCallId, input }, context) => {
    const { failure, deny, args } = tell("PreToolUse", context, { toolName, toolCallId, input });
    Object.assign(input, args);
        Object.assign(process.env, withTrace(context.sessionManager.getSessionId(), process.env));
    return failure || deny ? { block: true, reason: failure || deny } : undefined;
  });
  pi.on("tool_result", ({ toolName, toolCallId, content }, context) => {
    const { note } = tell("PostToolUse", context, { toolName, toolCallId });
    return note ? { content: [...content, { type: "text", text: note }] } : undefined;
  });
};
