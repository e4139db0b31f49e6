// The types that both pages use, and the global that chart.js defines.
declare const Chart: typeof import("chart.js").Chart;

type Child = Node | string | false | null | undefined;
type Tone = "allowed" | "refused" | "shadow" | "good" | "warn" | "muted" | "";
interface Column<T> { title: string; cell: (row: T) => Child | Child[]; numeric?: boolean }
interface Point { x: number; y: number }

interface Counts { allowed: number; refused: number }

interface Tally { checks: number; refused: number }
interface Subjects {
  count: number; exact: boolean;
  top: { subject: string; requests: number; first: string; last: string }[];
}
interface Difference extends Counts {
  undecided: number; newly_refused: Subjects & { requests: number }; freed: Subjects & { requests: number };
}
interface Comparison {
  policy: string; limit: string; algorithm: string; rate: string; count: number; checks: number;
  results: (Counts & { algorithm: string; peak: number })[];
  counter_error: { wrongly_allowed: number; wrongly_refused: number };
}
interface Replay extends Counts {
  unreadable: number; without_request: number; from: string; to: string; faults: string[]; notes: string[];
  logs: { path: string; format: string; lines: number }[];
  policies: (Tally & { policy: string; shadow: boolean })[];
  limits: (Tally & { policy: string; limit: string; shadow: boolean })[];
  routes: (Tally & { route: string | null })[];
  subjects: Subjects; shadow_subjects: Subjects;
  timeline: { start_ms: number; step_ms: number; allowed: number[]; refused: number[] };
  against?: Difference; algorithms?: Comparison[];
}
