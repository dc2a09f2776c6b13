// Each kind of chart, as Plotly's traces and layout.

const INK = "#18212e", MUTED = "#5b6778", RULE = "#e4e8ee", ACCENT = "#2563c9";
const colourOf = (rank) => getComputedStyle(document.body).getPropertyValue(`--rank-${rank}`) || "#98a3b3";
// Plotly reads tags and entities in any label.
const plain = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const brief = (text) => plain(text.length > 20 ? `${text.slice(0, 10)}…${text.slice(-9)}` : text);
// By place, since Plotly would take a name for a number or a date.
const named = (names) => ({ tickvals: names.map((_, i) => i), ticktext: names.map(brief), showgrid: false, fixedrange: true });
const PERCENT = { tickformat: ".1~%" };

const CHARTS = {
  speed({ rows, label }) {
    rows = [...rows].reverse(); // the best are drawn last
    const each = (key) => rows.map((row) => row[key]);
    const logs = each("x").map(Math.log10), low = Math.min(...logs) - 0.15, high = Math.max(...logs) + 0.15;
    const leads = (row) => row.rank <= LEADERS;
    const dots = {
      x: each("x"), y: each("y"), mode: "markers+text", cliponaxis: false,
      text: rows.map((row) => (leads(row) ? `<b>${row.rank}</b>` : "")), textfont: { color: "white", size: 11 },
      marker: { size: rows.map((row) => (leads(row) ? 20 : 7)), color: each("rank").map(colourOf), opacity: 1, line: { color: "white", width: 1 } },
      error_y: { array: rows.map((row) => (leads(row) ? row.error : null)), color: MUTED, thickness: 1, width: 3 },
      hovertext: each("name").map(plain), hovertemplate: "%{hovertext}<br>%{y:.1%} at %{x:.3~s}/s<extra></extra>",
    };
    const ends = rows.flatMap(({ y, error }) => [y - error, y + error]);
    const least = Math.min(...ends), most = Math.max(...ends), margin = Math.max(0.015, 0.12 * (most - least));
    const range = [Math.max(-0.001, least - margin), Math.min(1.001, most + margin)];
    const dtick = high - low > 2.5 ? 1 : high - low > 0.9 ? "D2" : "D1";
    const xaxis = { title: { text: plain(label) }, type: "log", range: [low, high], dtick, tickformat: "~s", minorloglabels: "complete" };
    return [[dots], { xaxis, yaxis: { ...PERCENT, range } }];
  },

  curves({ rows, fractions }) {
    const line = ({ rank, name, x, y }) => ({
      x, y, mode: x.length > 1 ? "lines" : "markers", line: { color: colourOf(rank), width: 2 },
      meta: plain(name), hovertemplate: `%{meta}<br>epoch %{x}: %{y${fractions ? ":.1%" : ""}}<extra></extra>`,
    });
    const last = Math.max(...rows.map((row) => row.x.at(-1)));
    return [rows.map(line).reverse(), { xaxis: { title: { text: "Epoch" }, dtick: last < 7 ? 1 : undefined }, yaxis: fractions ? PERCENT : {} }];
  },

  confusion({ classes, counts, totals }, width) {
    const shares = counts.map((row, i) => row.map((count) => count / (totals[i] || 1)));
    const cell = Math.min(44, (width - 110) / classes.length);
    const map = {
      type: "heatmap", z: shares, zmin: 0, zmax: 1, showscale: false, xgap: 1, ygap: 1,
      colorscale: [[0, "#f5f8fc"], [0.08, "#d5e3f7"], [0.5, "#6d9ee6"], [1, "#173f87"]],
      text: shares.map((row) => row.map((share) => (share >= 0.005 ? Math.round(100 * share) : ""))),
      texttemplate: cell >= 19 ? "%{text}" : "", textfont: { size: 10 },
      hovertext: counts.map((row, i) => row.map((count, j) => plain(`${classes[i]} taken for ${classes[j]}: ${count.toLocaleString("en")}`))),
      hovertemplate: "%{hovertext} (%{z:.1%})<extra></extra>",
    };
    const axis = (text) => ({ ...named(classes), title: { text }, tickfont: { size: Math.min(11, cell) } });
    return [[map], {
      height: Math.max(280, cell * classes.length + 100),
      xaxis: { ...axis("Predicted, in % of each true class"), tickangle: cell < 19 ? -90 : -45 },
      yaxis: { ...axis("True"), autorange: "reversed" },
    }];
  },

  bars({ bars }) {
    const names = bars.map(([name]) => name);
    const trace = {
      type: "bar", orientation: "h", x: bars.map(([, value]) => value), marker: { color: ACCENT },
      texttemplate: "%{x:.1%}", textposition: "outside", cliponaxis: false, textfont: { size: 10, color: MUTED },
      hovertext: names.map(plain), hovertemplate: "%{hovertext}: %{x:.1%}<extra></extra>",
    };
    return [[trace], {
      height: Math.max(280, Math.min(34 * bars.length + 80, 14 * bars.length + 320)), bargap: 0.35,
      xaxis: { ...PERCENT, range: [0, 1.15], tickvals: [0, 0.25, 0.5, 0.75, 1], fixedrange: true }, yaxis: named(names),
    }];
  },

  tradeoff({ x, y, labels, marked }) {
    const hovertemplate = "%{x:.1%}, %{y:.1%}<extra></extra>";
    const curve = { x, y, mode: "lines", line: { color: ACCENT, width: 2 }, fill: "tozeroy", fillcolor: "#2563c914", hovertemplate, showlegend: false };
    const mark = ([name, [x, y]], i) => ({ x: [x], y: [y], name: plain(name), mode: "markers", marker: { size: 10, color: colourOf(i + 2) }, hovertemplate });
    const [xaxis, yaxis] = labels.map((text) => ({ ...PERCENT, title: { text: plain(text) }, range: [-0.02, 1.03] }));
    return [[curve, ...marked.map(mark)], { xaxis, yaxis, showlegend: marked.length > 0, legend: { orientation: "h", y: 1, yanchor: "bottom" } }];
  },
};

function plot(into, chart) {
  const [traces, layout] = CHARTS[chart.kind](chart, into.clientWidth);
  const styled = (axis) => ({
    gridcolor: RULE, zeroline: false, automargin: true, ticks: "", ticklabelstandoff: 4,
    ...axis, title: { ...axis.title, standoff: 10 },
  });
  into.style.height = `${layout.height ?? 280}px`;
  Plotly.newPlot(into, traces, {
    font: { family: getComputedStyle(into).fontFamily, size: 11, color: MUTED }, showlegend: false,
    margin: { l: 44, r: 14, t: 12, b: 40 }, hoverlabel: { bgcolor: "white", font: { color: INK } },
    ...layout, height: undefined, xaxis: styled(layout.xaxis), yaxis: styled(layout.yaxis),
  }, { displayModeBar: false, responsive: true, typesetMath: false });
}
