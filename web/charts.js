// Charts in the page's colours, which follow the system's light or dark scheme.
"use strict";
/* exported timeChart, barChart */

/** A colour of common.css, read at each drawing. @param {string} name @param {string} alpha */
const ink = (name, alpha = "") => () => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim() + alpha;

function applyScheme() {
  Chart.defaults.color = ink("muted")();
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  for (const chart of Object.values(Chart.instances)) chart.update();
}
Object.assign(Chart.defaults, {animation: false, maintainAspectRatio: false, locale: "en-US"});
Object.assign(Chart.defaults.plugins.legend.labels, {boxWidth: 10, boxHeight: 10});
Chart.defaults.plugins.legend.align = "end";
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", applyScheme);
applyScheme();

const axisLook = () => ({
  grid: {color: ink("line"), drawBorder: false, drawTicks: false},
  ticks: {color: ink("muted"), padding: 8, maxRotation: 0, maxTicksLimit: 6},
});

/** Ticks at round times, as many as fit. @param {import("chart.js").Scale} axis */
function roundTimes(axis) {
  const least = (axis.max - axis.min) / Math.max(2, axis.chart.width / 130);
  const steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600, 43200];
  const step = 1000 * (steps.find((seconds) => seconds * 1000 >= least) ?? Math.ceil(least / 864e5) * 86400);
  axis.ticks = [];
  for (let value = Math.ceil(axis.min / step) * step; value <= axis.max; value += step) axis.ticks.push({value});
}

/**
 * Lines over time. A point whose `y` is NaN leaves a gap.
 * @param {HTMLCanvasElement} canvas
 * @param {{label: string, tone: Tone, data: Point[]}[]} series
 * @param {(millis: number, inFull: boolean) => string} timeText
 */
function timeChart(canvas, series, timeText) {
  const datasets = series.map(({label, tone, data}) => ({
    label, data, fill: true, borderColor: ink(tone), backgroundColor: ink(tone, "26"), borderWidth: 1.75,
    pointRadius: data.length === 1 ? 4 : 0, cubicInterpolationMode: /** @type {const} */ ("monotone"),
  }));
  return new Chart(canvas, {
    type: "line",
    data: {datasets},
    options: {
      interaction: {mode: "index", intersect: false},
      plugins: {
        legend: {labels: {color: /** @type {any} */ (ink("muted"))}},
        tooltip: {callbacks: {title: ([item]) => timeText(item.parsed.x, true)}},
      },
      scales: {
        x: {
          type: "linear", bounds: "data", grid: {display: false, drawBorder: false}, afterBuildTicks: roundTimes,
          ticks: {color: ink("muted"), maxRotation: 0, callback: (value) => timeText(Number(value), false)},
        },
        y: {...axisLook(), beginAtZero: true, suggestedMax: 1},
      },
    },
  });
}

/**
 * Bars that lie flat, with a dashed line at `mark`. Those past it have the colour of a refusal.
 * @param {HTMLCanvasElement} canvas @param {string} label @param {[string, number][]} bars @param {number} mark
 */
function barChart(canvas, label, bars, mark) {
  const backgroundColor = (/** @type {{raw: unknown}} */ {raw}) => ink(Number(raw) > mark ? "refused" : "allowed")();
  return new Chart(canvas, {
    type: "bar",
    data: {
      labels: bars.map(([name]) => name),
      datasets: [{label, data: bars.map(([, value]) => value), backgroundColor, borderRadius: 4, maxBarThickness: 20}],
    },
    options: {
      indexAxis: "y",
      plugins: {legend: {display: false}},
      scales: {x: {...axisLook(), suggestedMax: mark}, y: {...axisLook(), grid: {display: false, drawBorder: false}}},
    },
    plugins: [{
      id: "mark",
      afterDatasetsDraw({ctx, chartArea, scales}) {
        ctx.save();
        ctx.fillStyle = ink("text")();
        for (let y = chartArea.top; y < chartArea.bottom; y += 8) {
          ctx.fillRect(scales.x.getPixelForValue(mark) - 1, y, 1.5, 4);
        }
        ctx.restore();
      },
    }],
  });
}
