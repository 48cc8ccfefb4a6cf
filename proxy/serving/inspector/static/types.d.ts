// What the proxy sends to the page. history.py makes a `Row`, and comparison.py a `Comparison`.

interface Hint {
  name: string;
  symptom: string;
  flag: string;
  config: string;
  table: string;
}

interface Row {
  number: number;
  id: string;
  time: number;
  route: string;
  upstream: string;
  model: string;
  /** As in the log, or "running". The page itself sets "unknown" and "gone". */
  outcome: string;
  condition: string | null;
  status: number | null;
  error: string;
  failed_upstreams: string[];
  first_token_seconds: number | null;
  repairs: Record<string, number>;
  tidy_rules: string[];
  prompt_tokens: number;
  completion_tokens: number;
  mends: string[];
  hints: Hint[];
  is_fault: boolean;
  has_recording: boolean;
}

interface FeedUpdate {
  rows: Row[];
  oldest: number;
  ended_count: number;
}

interface Delta {
  time: number;
  choice: number;
  parts: { kind: string; text: string }[];
  /** The rules that changed what it says, or where it is cut. */
  edited: string[];
  /** Those that changed only the rest. */
  tidied: string[];
}

/** A server's reply, or the client's response. */
interface Side {
  status: number | null;
  deltas: Delta[];
  error: string;
  bytes: string;
}

interface BeforeAndAfter {
  before: string;
  after: string;
}

interface Attempt {
  upstream: string;
  path: string;
  time: number;
  reason: string;
  mends: { name: string; source: string; summary: string }[];
  difference: BeforeAndAfter | null;
  request: string;
  reply: Side;
}

interface Comparison {
  is_streamed: boolean;
  is_partial: boolean;
  request: string;
  attempts: Attempt[];
  response: Side;
  calls: { choice: number; name: string; arguments: string }[];
  rules: Record<string, { summary: string; examples: BeforeAndAfter[] }>;
}

/** What an element may be given to hold. `null` and "" are skipped. */
type Content = Node | string | null | Content[];
