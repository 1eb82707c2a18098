// Places a graph in rows, in the manner of Sugiyama: an edge has a waypoint in each row that it passes, and each box
// moves towards its neighbours.

const GAP = { x: 14, y: 20, margin: 24 };

/** Each node lies below its inputs. One without any waits until just above its first user. */
function rowNumbers(nodes) {
  const rows = [];
  nodes.forEach((node, index) => {
    rows[index] = Math.max(-1, ...node.inputs.map((input) => rows[input])) + 1;
    // Independent ops of one holder, as in a shared grid, stand side by side.
    const peers = nodes.flatMap((other, at) => (at <= index && node.group && other.group === node.group ? at : []));
    if (peers.every((peer) => !nodes[peer].inputs.some((input) => peers.includes(input)))) {
      const lowest = greatest(peers.map((peer) => rows[peer]));
      for (const peer of peers) rows[peer] = lowest;
    }
  });
  nodes.forEach((node, index) => {
    const below = nodes.flatMap((other, at) => (other.inputs.includes(index) ? rows[at] : []));
    if (node.inputs.length === 0 && !node.group && below.length > 0) rows[index] = least(below) - 1;
  });
  return rows;
}

/** Moves a row's boxes as near to their `wish` as their order allows. Boxes that would overlap move as one block. */
function settle(row) {
  const blocks = [];
  for (const box of row) {
    let block = { boxes: [box], weight: box.weight, width: box.width + GAP.x, left: box.wish - box.width / 2 };
    while (blocks.length > 0 && blocks.at(-1).left + blocks.at(-1).width > block.left) {
      const before = blocks.pop();
      const weight = before.weight + block.weight;
      const left = (before.left * before.weight + (block.left - before.width) * block.weight) / weight;
      block = { boxes: [...before.boxes, ...block.boxes], weight, left, width: before.width + block.width };
    }
    blocks.push(block);
  }
  for (let { boxes, left } of blocks)
    for (const box of boxes) {
      box.x = left + box.width / 2;
      left += box.width + GAP.x;
    }
}

/** By their `wish`, with the boxes of a group kept together. */
function reorder(row) {
  const placeOf = (box) => {
    const peers = box.group ? row.filter((other) => other.group === box.group) : [box];
    return sum(peers.map((peer) => peer.wish)) / peers.length;
  };
  const places = new Map(row.map((box) => [box, placeOf(box)]));
  row.sort((first, second) => places.get(first) - places.get(second) || first.wish - second.wish);
}

/** Lines up as many waypoints in turn as their rows have room for. */
function straighten(waypoints) {
  while (waypoints.length > 0) {
    let [low, high, count] = [-Infinity, Infinity, 0];
    for (const point of waypoints) {
      const [before, after] = [-1, 1].map((side) => point.row[point.row.indexOf(point) + side]);
      const from = Math.max(low, before ? before.x + before.width / 2 + GAP.x / 2 : low);
      const to = Math.min(high, after ? after.x - after.width / 2 - GAP.x / 2 : high);
      if (from > to && count > 0) break;
      [low, high, count] = [from, to, count + 1];
    }
    const run = waypoints.splice(0, count);
    const x = Math.min(Math.max(sum(run.map((point) => point.x)) / count, low), high);
    for (const point of run) point.x = x;
  }
}

/**
 * Takes nodes with a `width`, a `height`, an optional `group`, and `inputs` that are the numbers of earlier nodes.
 * Gives a box with its centre for each, and edges as lists of the boxes and waypoints that they pass.
 */
function layOut(nodes) {
  const numbers = rowNumbers(nodes);
  const rows = Array.from({ length: greatest([0, ...numbers]) + 1 }, () => []);
  const addBox = (row, { width = 0, height = 0, group } = {}) => {
    rows[row].push({ row: rows[row], width, height, group, x: 0, above: new Set(), below: new Set() });
    return rows[row].at(-1);
  };
  const boxes = nodes.map((node, index) => addBox(numbers[index], node));

  // The edges that leave one node share their waypoints.
  const trunks = boxes.map((box) => [box]);
  const edges = nodes.flatMap((node, to) =>
    node.inputs.map((from) => {
      const span = numbers[to] - numbers[from];
      while (trunks[from].length < span) trunks[from].push(addBox(numbers[from] + trunks[from].length));
      const path = [...trunks[from].slice(0, span), boxes[to]];
      path.slice(1).forEach((box, step) => {
        box.above.add(path[step]);
        path[step].below.add(box);
      });
      return { from, to, path };
    }),
  );

  // Edges are springs, stiffest between waypoints so that long ones run straight, and each box is drawn to the middle.
  // The first sweeps look only one way, and reorder the rows.
  const [reorderings, sweeps] = [5, 80];
  for (let sweep = 0; sweep < sweeps; ++sweep) {
    const isDown = sweep % 2 === 0;
    for (const row of isDown ? rows : rows.toReversed()) {
      for (const box of row) {
        const near = sweep >= reorderings ? [...box.above, ...box.below] : [...(isDown ? box.above : box.below)];
        const pull = (other) => [1, 0.1, 4][(box.width === 0) + (other.width === 0)];
        box.weight = sum(near.map(pull)) + (box.width > 0 ? 0.3 : 0.001);
        box.wish = sum(near.map((other) => other.x * pull(other))) / box.weight;
      }
      if (sweep < reorderings) reorder(row);
      settle(row);
    }
  }

  for (const trunk of trunks) straighten(trunk.slice(1));

  const left = least(rows.flat().map((box) => box.x - box.width / 2)) - GAP.margin;
  let top = GAP.margin;
  for (const row of rows) {
    const height = greatest([0, ...row.map((box) => box.height)]);
    for (const box of row) Object.assign(box, { x: box.x - left, y: top + height / 2, rowHeight: height });
    top += height + GAP.y;
  }
  const width = greatest([0, ...rows.flat().map((box) => box.x + box.width / 2)]) + GAP.margin;
  return { boxes, edges, width, height: top - GAP.y + GAP.margin };
}
