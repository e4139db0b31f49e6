// The admin API's JSON, and the dashboard's own types.
//
// A subject is whom one limit counts, or one override or block names: `tenant=acme`. A context is all the attributes of
// a request or a look-up: `plan=pro,tenant=acme`. Both are opaque text, which the page never parses.
interface Status {
  version: string; instance: string; time_ms: number; started_ms: number; live_overrides: number;
  store: {
    kind: string; location: string; state: string; detail: string;
    open_breakers: number; keys: number; max_keys: number; evictions: number;
  };
  checks: Counts & { degraded: number; bad: number };
  policies: (Counts & { name: string; shadow_refused: number })[];
  limits: {
    policy: string; name: string; per: string; algorithm: string; rate: string;
    shadow: boolean; on_store_error: string; overrides: number;
  }[];
  caller: { name: string | null; role: "read" | "write" };
  policy_hash: string;
  reloads: { ok: number; failed: number; last_error: string };
}
interface Rates extends Counts { shadow: number }
interface Sample { time: number; all: Rates | null; policies: Map<string, Rates> }

/** What chose a limit's numbers. */
interface Source { kind: "base" | "file" | "live" | "attribute"; when?: string; until?: string | null; note?: string }

/** The recent refusals of one subject under one limit. The fields from `context` on describe the last of them. */
interface Refusal {
  policy: string; limit: string; subject: string; shadow: boolean; refusals: number; last_ms: number;
  context: string | null; reason: "limited" | "blocked" | "cost_too_high" | "store_unavailable";
  rate: string; capacity: number; used: number | null; cost: number; unit: string; retry_after_ms: number | null;
  degraded: boolean; source: Source; blocked_on: string | null;
}
interface RecentRefusals {
  refusals: Refusal[]; shadow: Refusal[]; scope: "fleet" | "instance"; instances: number; problem: string | null;
}

/** A subject's present use of one limit. */
interface LimitUsage {
  policy: string; name: string; subject: string; algorithm: string; shadow: boolean; rate: string;
  limit?: number; used?: number; remaining?: number; reset_after_ms?: number;
  unit?: string; overage?: number | "unlimited"; overage_used?: number; source: Source;
  /** The attributes that the look-up did not give, and that could change this line's numbers. */
  untested: string[];
  /** The attributes that the look-up did not give, and on which an operator's block might refuse the subject. */
  untested_blocks: string[];
  block: { by: "limit" | "operator"; until: string | null; offences?: number; when?: string; note?: string } | null;
}
interface LiveOverride {
  id: string; kind: "block" | "override"; policy: string; limit: string | null; subject: string;
  numbers: string | null; until: string | null; note: string; in_effect: boolean;
}
interface Explanation { context: string; limits: LimitUsage[]; notes: string[]; refusals: Refusal[]; blocks: LiveOverride[] }

interface AdminRequest {
  /** The API takes a subject or a context in this one field. */
  subject?: string;
  query?: string; policy?: string; limit?: string; id?: string;
  limits?: Record<string, string>; for?: string; note?: string;
}

/** Names a refusal. The server keeps only the newest refusal of each key. */
type RefusalKey = Pick<Refusal, "policy" | "limit" | "subject">;
/** What a look-up's URL names: attributes to explain, a refusal to show, or both. */
interface LookUpTarget { context: string | null; key: RefusalKey | null }
/** The refusal that a URL names, or else the newer one that replaced it, or else why some refusals could not be read. */
interface RefusalSearch { refusal?: Refusal; newer?: Refusal; problem?: string | null }
/** The value of a step that may fail, or the notice of its failure. */
interface Attempt<T> { value?: T; failure?: Node }

/** A field with `choices`, as values and labels, is a menu; any other is a text box. */
interface DialogField {
  name: string; label: string; hint?: string; value?: string; optional?: boolean; choices?: [string, string][];
}
/** A change that awaits the operator's confirmation. `send` makes it, and returns the words that report it. */
interface Change {
  title: string; verb: string; description: Child[]; fields?: DialogField[]; destructive?: boolean;
  send: (values: Record<string, string>) => Promise<Child[]>;
}
/** Returns a button that proposes the change, or nothing if the caller may only read. */
type ChangeButton = (label: string, scope: string, change: Change) => Child;
