// One layer as a graph, at a chosen stage, and the table of all linears.

const { stages, kinds, kindsLeftOut } = data.layers;
const LETTER_WIDTH = 7.25; // of 12px monospace
const LINE_HEIGHT = 15;
const MOST_LETTERS = 44;

const textOf = (number) => data.texts[number] ?? "";
const shortened = (text) => (text.length > MOST_LETTERS ? `${text.slice(0, MOST_LETTERS - 1)}…` : text);

/** ["mlp.gate_proj", "mlp.up_proj"] becomes "mlp.gate_proj + up_proj". */
function joinedNames(names) {
  const stem = names[0].slice(0, names[0].lastIndexOf(".") + 1);
  const siblings = names.slice(1).filter((name) => name.startsWith(stem));
  const others = names.length - 1 - siblings.length;
  const parts = [names[0], ...siblings.map((name) => name.slice(stem.length)), others > 0 && `${others} more`];
  return parts.filter(Boolean).join(" + ");
}

function readNode({ op, type, names = [], clauses = [], choices = [], ir, inputs = [], holder, isInput }) {
  const title = [textOf(op), ...clauses.map(textOf)].join(" · ");
  const lines = names.length > 0 ? [joinedNames(names.map(textOf)), title] : [title];
  const shown = lines.map(shortened);
  const letters = Math.max(shown[0].length, `${shown.at(-1)} ${textOf(type)}`.trim().length);
  return {
    title,
    lines: shown,
    type: textOf(type),
    identity: [...lines, textOf(type), holder?.[1]].join("\n"),
    choices: choices.map((choice) => choice.map(textOf)),
    ir: ir.map(textOf),
    inputs,
    isInput,
    group: holder?.join(),
    groupName: holder?.[1],
    width: letters * LETTER_WIDTH + 18,
    height: shown.length * LINE_HEIGHT + 8,
  };
}

/** A stage before the programs are split has one graph for all of them. */
function viewAt(kind, stage, program) {
  const views = kind.views[stage];
  return views[Math.min(program, views.length - 1)] ?? { nodes: [] };
}
const nodesAt = (kind, stage, program) => viewAt(kind, stage, program).nodes.map(readNode);
const workIn = (nodes) => nodes.filter((node) => !node.isInput);

function edgePath(path) {
  const [first, last] = [path[0], path.at(-1)];
  let [x, y] = [first.x, first.y + first.rowHeight / 2];
  let outline = `M${x},${first.y + first.height / 2}V${y}`;
  for (const box of path.slice(1)) {
    // An edge enters a wide box on its own side.
    const reach = Math.max(box.width / 2 - 14, 0) / 2;
    const [toX, toY] = [Math.min(Math.max(x, box.x - reach), box.x + reach), box.y - box.rowHeight / 2];
    outline += `C${x},${(y + toY) / 2} ${toX},${(y + toY) / 2} ${toX},${toY}`;
    [x, y] = [toX, box === last ? box.y - box.height / 2 : box.y + box.rowHeight / 2];
    outline += `V${y}`;
  }
  return outline;
}

/** One frame around all members, or one for each where that would take in another op. */
function drawHolder(name, members, others) {
  const side = (pick, sign, centre, size) => pick(members.map((box) => box[centre] + sign * (box[size] / 2 + 5)));
  const [x, y] = [side(least, -1, "x", "width"), side(least, -1, "y", "height")];
  const [width, height] = [side(greatest, 1, "x", "width") - x, side(greatest, 1, "y", "height") - y];
  const isWithin = (box) =>
    Math.abs(box.x - x - width / 2) < (box.width + width) / 2 && box.y > y && box.y < y + height;
  if (others.some(isWithin)) return members.flatMap((box) => drawHolder(name, [box], []));
  return [
    svg("rect", { class: "holder", x, y, width, height, rx: 9 }),
    svg("text", { class: "faint", x: x + 4, y: y - 3 }, name),
  ];
}

function drawNode(node, { x, y, width, height }, choose) {
  const kernel = node.choices[0]?.[1];
  const line = (text, index) => {
    const isLast = index === node.lines.length - 1;
    const type = isLast && node.type !== "" && svg("tspan", { fill: "var(--faint)" }, ` ${node.type}`);
    const weight = index === 0 && !isLast ? 600 : 400;
    return svg("text", { y: 15.5 + index * LINE_HEIGHT - height / 2, "font-weight": weight }, text, type);
  };
  return svg(
    "g",
    {
      class: `node ${kernel ? "linear" : ""} ${node.isInput ? "input" : ""}`,
      style: tint(kernelColour(kernel)),
      transform: `translate(${x} ${y})`,
      role: "button",
      tabindex: 0,
      click: choose,
      keydown: (event) => event.key === "Enter" && choose(),
    },
    svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: 6 }),
    node.lines.map(line),
    node.isNew && svg("circle", { cx: width / 2 - 1, cy: 1 - height / 2, r: 5 }),
  );
}

function drawGraph(nodes, choose) {
  const { boxes, edges, width, height } = layOut(nodes);
  const paths = edges.map(({ path }) => svg("path", { class: "edge", d: edgePath(path) }));
  const drawn = nodes.map((node, index) =>
    drawNode(node, boxes[index], () => {
      drawn.forEach((each, other) => each.classList.toggle("chosen", other === index));
      edges.forEach(({ from, to }, edge) => paths[edge].classList.toggle("chosen", from === index || to === index));
      choose(node);
    }),
  );
  const holders = [...new Set(nodes.map((node) => node.group))].filter(Boolean).map((group) => {
    const [members, others] = [true, false].map((isIn) => boxes.filter((box) => (box.group === group) === isIn));
    return drawHolder(nodes.find((node) => node.group === group).groupName, members, others);
  });
  // A wide graph shrinks a little, and then scrolls.
  const style = `min-width: ${0.7 * width}px`;
  return svg("svg", { width, height, style, viewBox: `0 0 ${width} ${height}` }, paths, holders, drawn);
}

/** Linears with the same kernel for the same reason share an entry. */
function describeChoices(choices) {
  const alike = Map.groupBy(choices, ([, kernel, reason]) => `${kernel}\n${reason}`);
  return [...alike.values()].map((members) => {
    const [, kernel, reason] = members[0];
    const names = [...new Set(members.map(([name]) => name))].map((name) => html("code", {}, name));
    return html("p", { class: "choice" }, key(kernelColour(kernel), html("b", {}, kernel)), `: ${reason}`, names);
  });
}

function describeChange(nodes, before) {
  if (!before) return `${counted(nodes.length, "op")} in this layer.`;
  const changed = nodes.filter((node) => node.isNew).length;
  if (changed === 0 && nodes.length === before.length) return "This layer's graph keeps its shape.";
  const sizes = nodes.length === before.length ? "" : `${counted(before.length, "op")} become ${nodes.length}. `;
  return sizes + (changed > 0 ? "A red dot marks what is new or changed." : "");
}

function showLayer(state) {
  const { stage, program } = state;
  const kind = kinds[state.kind];
  const change = (changes) => showLayer({ ...state, ...changes });
  const nodes = nodesAt(kind, stage, program);
  const before = stage > 0 && workIn(nodesAt(kind, stage - 1, program));
  for (const node of nodes)
    node.isNew = before && !node.isInput && !before.some((old) => old.identity === node.identity);

  const kindLabels = kinds.map((each) => `${each.count > 1 ? "Layers" : "Layer"} ${each.numbers}`);
  const programLabels = kind.views.at(-1).map((view) => `@${view.program}`);
  const stageLabels = stages.map(({ name }, index) => [
    name,
    html("span", { title: "ops" }, workIn(viewAt(kind, index, program).nodes).length),
  ]);
  showTabs("kinds", kindLabels, state.kind, (kind) => change({ kind }));
  showTabs("programs", programLabels, Math.min(program, programLabels.length - 1), (program) => change({ program }));
  showTabs("stages", stageLabels, stage, (stage) => change({ stage }));
  byId("stages").onkeydown = (event) => {
    const next = stage + { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1 }[event.key];
    if (!stages[next]) return;
    event.preventDefault();
    change({ stage: next });
  };

  const showDetails = (...below) =>
    show(
      "details",
      html("h3", {}, stages[stage].name),
      html("p", {}, `${stages[stage].summary}.`),
      html("p", { class: "faint" }, describeChange(workIn(nodes), before)),
      html("hr"),
      ...below,
    );
  const showNode = (node) =>
    showDetails(
      html("h3", {}, node.title),
      describeChoices(node.choices),
      node.ir.map((line) => html("pre", {}, line)),
    );
  show("graph", drawGraph(nodes, showNode));
  showDetails(
    html("p", { class: "faint" }, `This is ${kind.name}. Choose an op for its IR.`),
    kindsLeftOut > 0 && html("p", { class: "faint" }, `${counted(kindsLeftOut, "further kind")} of layer: not drawn.`),
    describeChoices(nodes.flatMap((node) => node.choices)),
  );
}

function startLayer() {
  const { linears } = data.model;
  const row = ({ names, k, n, group, kernel, reason }) =>
    html(
      "tr",
      {},
      html("td", { class: "code" }, names),
      [k, n, group].map((size) => numberCell(size > 0 ? formatCount(size) : "–")),
      html("td", {}, key(kernelColour(kernel), kernel)),
      html("td", {}, reason),
    );
  show("linears", linears.map(row));
  show("kernels", [...new Set(linears.map((each) => each.kernel))].map((name) => key(kernelColour(name), name)));

  byId("layer").hidden = kinds.length === 0;
  if (kinds.length === 0) return;
  // The commonest layer, at the last stage whose ops still have types: all choices are made, and it reads as the model.
  const kind = kinds.findIndex((each) => each.count === greatest(kinds.map((other) => other.count)));
  const stage = stages.findLastIndex((_, index) => viewAt(kinds[kind], index, 0).nodes.some((node) => "type" in node));
  showLayer({ kind, stage: Math.max(stage, 0), program: 0 });
}
