// reprieve's plugin for OpenCode.
import { ask, withShims, withTrace } from "./hook.js";

/** @type {(context: { directory: string }) => Promise<Record<string, (input: any, output: any) => Promise<void>>>} */
export const Reprieve = async ({ directory }) => {
  /** @type {(name: string, input: object, fields?: object) => Record<string, any>} */
  const tell = (name, input, fields) => ask({ hook_event_name: name, input, output: {}, cwd: directory, ...fields });
  return {
    "shell.env": async (input, output) => {
      output.env.REPRIEVE_OPENCODE_SESSION = input.sessionID ?? "";
      output.env.REPRIEVE_OPENCODE_CALL = input.callID ?? "";
      output.env.PATH = withShims(output.env.PATH ?? process.env.PATH);
            Object.assign(output.env, withTrace(input.sessionID ?? "", { ...process.env, ...output.env }));
    },
    "tool.execute.before": async (input, output) => {
      const { failure, deny, args } = ask({ input, output, cwd: directory }, withShims(process.env.PATH));
      if (failure || deny) {
        throw new Error(failure || deny);
      }
      // OpenCode ignores a new object, so the fields are set on the one that it has.
      Object.assign(output.args, args);
    },
    "tool.execute.after": async (input, output) => {
      const { note } = tell("PostToolUse", input);
      if (note && typeof output?.output === "string") {
        output.output += `\n${note}`;
      }
    },
    "chat.message": async (input, output) => {
      const prompt = output.parts.map((/** @type {{ text?: string }} */ part) => part.text ?? "").join(" ");
      tell("UserPromptSubmit", input, { prompt });
    },
    // A tool that fails has no after hook.
    event: async ({ event: { type, properties } }) => {
      if (type === "message.part.updated" && properties.part.state?.status === "error") {
        tell("PostToolUseFailure", { sessionID: properties.part.sessionID, callID: properties.part.callID });
      } else if (type === "session.created") {
        tell("SessionStart", { sessionID: properties.info.id }, { parent_session_id: properties.info.parentID });
      } else if (type === "session.idle") {
        tell("Stop", { sessionID: properties.sessionID });
      }
    },
  };
};
