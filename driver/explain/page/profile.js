// A traced step: its timeline, its kernels by time, and a roofline. Each mark leads to its kernel's IR.

const PALETTE = ["blue", "green", "orange", "purple", "teal", "pink", "olive", "brown"];

const formatTime = (microseconds) =>
  microseconds < 1000 ? `${formatRough(microseconds)} µs` : `${formatRough(microseconds / 1000)} ms`;

/** Launches overlap, so each is charged the time from the end of those before it to its own. */
function readStep(step) {
  const kernels = new Map();
  let finished = 0;
  const launches = step.launches.map(([name, layers, start, duration, bytes, operations]) => {
    const totals = { count: 0, time: 0, bytes: 0, operations: 0 };
    if (!kernels.has(name)) kernels.set(name, { ...data.profile.kernels[name], name: textOf(name), ...totals });
    const kernel = kernels.get(name);
    const charged = Math.max(start + duration - finished, 0);
    finished += charged;
    kernel.count += 1;
    kernel.time += charged;
    kernel.bytes += bytes;
    kernel.operations += operations;
    return { kernel, layers: textOf(layers), start, duration, charged };
  });
  const slowestFirst = [...kernels.values()].sort((first, second) => second.time - first.time);
  slowestFirst.forEach((kernel, index) => (kernel.colour = PALETTE[index] ?? "grey"));
  return { launches, kernels: slowestFirst, time: finished };
}

const perSecond = (kernel, amount) => (1e6 * kernel[amount]) / Math.max(kernel.time, 1e-3);

/** The attributes of anything that stands for a kernel. */
const markOf = (kernel) => ({
  class: "mark",
  style: tint(kernel.colour),
  "data-kernel": kernel.name,
  click: () => chooseKernel(kernel),
});

function chooseKernel(kernel) {
  for (const mark of document.querySelectorAll("[data-kernel]"))
    mark.classList.toggle("chosen", mark.dataset.kernel === kernel.name);
  show(
    "kernel-ir",
    html("h3", { class: "code" }, kernel.name),
    html("p", { class: "faint" }, `${formatTime(kernel.time / kernel.count)} each`, kernel.op && `, ${kernel.op}`),
    kernel.ir.split("\n").map((line) => html("pre", {}, line)),
  );
}

/** A launch takes the first lane that is free at its start. */
function drawTimeline({ launches, time }, width) {
  const [margin, top, laneHeight] = [14, 28, 30];
  const xOf = (microseconds) => margin + ((width - 2 * margin) * microseconds) / (time || 1);
  const laneEnds = [];
  const slices = launches.map(({ kernel, layers, start, duration, charged }) => {
    const free = laneEnds.findIndex((end) => end <= start + 1e-6);
    const lane = free >= 0 ? free : laneEnds.length;
    laneEnds[lane] = start + duration;
    const place = { x: xOf(start), y: top + lane * laneHeight, height: laneHeight - 3 };
    const title = svg("title", {}, `${kernel.name}\n${layers}\n${formatTime(duration)}, adding ${formatTime(charged)}`);
    return svg("rect", { ...markOf(kernel), ...place, width: Math.max(xOf(duration) - margin, 0.5) }, title);
  });
  const height = top + laneEnds.length * laneHeight + margin;
  const rough = ((time || 1) * 110) / width;
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * [1, 2, 5, 10].find((digit) => digit * power >= rough);
  const ticks = Array.from({ length: Math.ceil(time / stride) }, (_, index) => [
    svg("path", { class: "grid", d: `M${xOf(index * stride)},8V${height - 6}` }),
    svg("text", { class: "faint", x: xOf(index * stride) + 4, y: 19 }, `${+(index * stride).toFixed(3)} µs`),
  ]);
  return svg("svg", { width, height }, ticks, slices);
}

function drawRoofline({ kernels, time }) {
  const points = kernels.filter((kernel) => kernel.operations > 0 && kernel.bytes > 0 && kernel.time > 0);
  if (points.length === 0) return [];
  const intensityOf = (kernel) => kernel.operations / kernel.bytes;
  const fastest = (amount) => greatest(points.map((kernel) => perSecond(kernel, amount)));
  const bandwidth = data.profile.peakBytes || fastest("bytes");
  const peak = data.profile.peakOperations || fastest("operations");
  const ridge = peak / bandwidth;

  const [width, height] = [620, 340];
  const logAxis = (values, from, to) => {
    const [low, high] = [Math.floor(Math.log10(least(values) / 1.3)), Math.ceil(Math.log10(greatest(values) * 1.3))];
    const ticks = Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
    return { ticks, at: (value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low) };
  };
  const x = logAxis([ridge, ...points.map(intensityOf)], 70, width - 24);
  const y = logAxis([peak, ...points.map((kernel) => perSecond(kernel, "operations"))], height - 44, 18);
  const label = (left, top, anchor, text) =>
    svg("text", { class: "faint", x: left, y: top, "text-anchor": anchor }, text);
  const foot = Math.max(x.ticks[0], y.ticks[0] / bandwidth);
  const roof = `M${x.at(foot)},${y.at(foot * bandwidth)}L${x.at(ridge)},${y.at(peak)}H${width - 24}`;
  const point = (kernel) => {
    const place = { cx: x.at(intensityOf(kernel)), cy: y.at(perSecond(kernel, "operations")) };
    const radius = 4 + 14 * Math.sqrt(kernel.time / time);
    return svg("circle", { ...markOf(kernel), ...place, r: radius }, svg("title", {}, kernel.name));
  };
  show(
    "roofline-note",
    data.profile.peakBytes ? "The roof is the card's peaks: " : "The roof is the best that the trace shows: ",
    `${formatRough(bandwidth / 1e9)} GB/s and ${formatRough(peak / 1e12)} Top/s. `,
    "A larger disc takes more time. Kernels without products are only in the table.",
  );
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}` },
    x.ticks.map((tick) => [
      svg("path", { class: "grid", d: `M${x.at(tick)},18V${height - 44}` }),
      label(x.at(tick), height - 29, "middle", formatRough(tick)),
    ]),
    y.ticks.map((tick) => [
      svg("path", { class: "grid", d: `M70,${y.at(tick)}H${width - 24}` }),
      label(63, y.at(tick) + 4, "end", formatRough(tick / 1e12)),
    ]),
    label(width / 2 + 23, height - 10, "middle", "operations for each byte"),
    svg("g", { transform: "rotate(-90)" }, label(13 - height / 2, 17, "middle", "Top/s")),
    svg("path", { class: "roof", d: roof }),
    points.map(point),
  );
}

function showStep(index) {
  const { steps } = data.profile;
  const step = readStep(steps[index]);
  const row = (kernel) =>
    html(
      "tr",
      markOf(kernel),
      html("td", {}, html("button", { class: "code" }, key(kernel.colour, kernel.name))),
      numberCell(formatCount(kernel.count)),
      numberCell(`${((100 * kernel.time) / (step.time || 1)).toFixed(1)}%`),
      numberCell(formatRough(perSecond(kernel, "bytes") / 1e9)),
      numberCell(kernel.operations > 0 ? formatRough(perSecond(kernel, "operations") / 1e12) : "–"),
    );
  const showTimeline = () =>
    show("timeline", drawTimeline(step, byId("timeline").clientWidth * 2 ** byId("zoom").valueAsNumber));

  showTabs("steps", steps.map((each) => each.title), index, showStep);
  show("step-total", `${counted(step.launches.length, "launch", "launches")} in ${formatTime(step.time)}`);
  show("timed", step.kernels.map(row));
  show("roofline", drawRoofline(step));
  showTimeline();
  chooseKernel(step.kernels[0]);
  byId("zoom").oninput = () => {
    const chosen = byId("timed").querySelector(".chosen");
    showTimeline();
    chosen.click();
  };
}

function startProfile() {
  if (!data.profile) return;
  byId("no-profile").hidden = true;
  byId("measured").hidden = false;
  showStep(data.profile.steps.length - 1);
}
