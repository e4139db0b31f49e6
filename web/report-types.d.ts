// The replay's JSON as the HTML report reads it. These add to the types of types.d.ts.

interface RefusedSubject {
  subject: string; requests: number; first: string; last: string;
  limits: { policy: string; limit: string; refused: number }[];
}
interface RefusedSubjects extends Subjects { top: RefusedSubject[] }
interface ReportDifference extends Difference {
  newly_refused: RefusedSubjects & { requests: number }; freed: RefusedSubjects & { requests: number };
}
interface ReplayReport extends Replay {
  subjects: RefusedSubjects; shadow_subjects: RefusedSubjects; against?: ReportDifference;
  input: { warnings: string[] };
}
