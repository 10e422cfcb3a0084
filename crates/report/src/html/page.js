
'use strict';
// Text from the evidence reaches the document only through textContent and fillText.
document.body.classList.add('has-script');

const ranges = (set) => (set ? set.split(',') : []).map((part) => {
  const [first, last = first] = part.split('-').map(Number);
  return [first, last];
});

function eachMember(set, visit) {
  for (const [first, last] of ranges(set)) for (let at = first; at <= last; at++) visit(at);
}

// `0-3,7`, of numbers in order.
function asRanges(numbers) {
  const spans = [];
  for (const number of numbers) {
    if (spans.at(-1)?.[1] === number - 1) spans.at(-1)[1] = number;
    else spans.push([number, number]);
  }
  return spans.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(',');
}

function element(parent, name, className = '') {
  return Object.assign(parent.appendChild(document.createElement(name)), {className});
}

// A map's content is boxes of cells. A cell has a class and, if it is a unit, one for each lane.
function rankContent(data) {
  const spans = data.members.flatMap((set, index) => ranges(set).map((span) => [...span, index]));
  spans.sort(([one], [other]) => one - other);
  const classOf = (rank) => {
    let low = 0, high = spans.length - 1;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (spans[middle][1] < rank) low = middle + 1;
      else high = middle;
    }
    return spans[low][2];
  };
  const cells = [];
  const boxes = data.boxes.map((text) => {
    const space = text.indexOf(' ');
    const box = {name: text.slice(space + 1), first: cells.length};
    eachMember(text.slice(0, space), (rank) => cells.push({box, rank, class: classOf(rank), x: 0, y: 0}));
    return Object.assign(box, {count: cells.length - box.first});
  });
  const describe = (cell) => `rank ${cell.rank}, ${cell.box.name}: ${data.classes[cell.class].label}`;
  return {boxes, cells, describe, noun: 'rank'};
}

function unitContent(data) {
  const cells = [];
  const boxes = data.boxes.map(([name, units]) => {
    const box = {name, first: cells.length, count: units.length};
    for (const [place, masks, named] of units) {
      const parts = masks.split(' ').map((part) => part.split(':'));
      const classes = parts.map(([index]) => Number(index));
      cells.push({box, place, parts, classes, named, class: Math.min(...classes)});
    }
    return box;
  });
  const lanes = (cell) => {
    const classes = new Array(data.lanes).fill(-1);
    for (const [index, hex] of cell.parts) {
      const bits = [...BigInt(`0x${hex}`).toString(2)].reverse();
      bits.forEach((bit, lane) => { if (bit === '1') classes[lane] = Number(index); });
    }
    return classes;
  };
  const describe = (cell) => {
    const place = [cell.box.name, cell.place].filter(Boolean).join(', ');
    return data.lanes ? place : `${place}: ${data.classes[cell.class].label}`;
  };
  return {boxes, cells, describe, noun: 'unit', lanes: data.lanes ? lanes : null};
}

// Boxes flow like words, and the cells in a box likewise. Returns the height.
function layOut({boxes, cells}, width, shape, measure) {
  const {pitchX, pitchY, header, pad, gap} = shape;
  const most = Math.max(1, Math.min(shape.columns, Math.floor((width - 2 * pad) / pitchX)));
  let x = 0, y = 0, tallest = 0;
  for (const box of boxes) {
    box.columns = Math.min(box.count, most);
    const label = header ? Math.min(measure(box.name) + 2, 160) : 0;
    box.width = Math.max(box.columns * pitchX, label) + 2 * pad;
    box.height = header + Math.ceil(box.count / box.columns) * pitchY + 2 * pad;
    if (x > 0 && x + box.width > width) [x, y, tallest] = [0, y + tallest + gap, 0];
    Object.assign(box, {x, y});
    for (let at = 0; at < box.count; at++) {
      const cell = cells[box.first + at];
      cell.x = x + pad + (at % box.columns) * pitchX;
      cell.y = y + pad + header + Math.floor(at / box.columns) * pitchY;
    }
    x += box.width + gap;
    tallest = Math.max(tallest, box.height);
  }
  return y + tallest;
}

// From the most detailed to the densest.
function shapes(content, lanes) {
  const plain = [[26, 18], [14, 16], [9, 15], [9, 0], [6, 0], [4, 0], [3, 0], [2, 0], [1, 0]];
  const isNamed = content.boxes.some((box) => box.name);
  const sizes = plain.map(([pitch, header]) => ({
    pitchX: pitch === 26 ? 40 : pitch, pitchY: pitch, space: pitch > 9 ? 2 : Number(pitch > 2),
    header: isNamed ? header : 0, pad: header ? 4 : 0, gap: header ? 6 : Math.min(pitch - 1, 3),
    columns: lanes ? 16 : Infinity,
  }));
  const strips = [[8, 12], [4, 8]].map(([lane, pitchY]) => ({
    lane, pitchX: lane * lanes + 1, pitchY, space: 1, header: isNamed ? 18 : 0, pad: 4, gap: 6, columns: 1,
  }));
  return lanes ? [...strips, ...sizes.slice(1)] : sizes;
}

class Plot {
  constructor(figure) {
    this.data = JSON.parse(figure.dataset.map);
    this.content = (figure.dataset.kind === 'ranks' ? rankContent : unitContent)(this.data);
    this.frame = element(figure, 'div', 'plot');
    this.canvas = element(this.frame, 'canvas');
    this.rings = element(this.frame, 'div');
    this.cursor = element(this.frame, 'div', 'cursor');
    const selection = element(figure, 'div', 'selection');
    this.readout = element(selection, 'output', 'readout');
    this.places = element(selection, 'ul', 'places');
    this.detail = this.content.lanes && element(selection, 'div', 'lanes');
    this.buttons = [...figure.querySelectorAll('.legend button')];
    this.only = -1;
    this.canvas.tabIndex = 0;
    this.canvas.setAttribute('role', 'application');
    this.canvas.setAttribute('aria-label', `Map of ${this.content.noun}s. Arrow keys move in it.`);
    this.draw();
    const {cells} = this.content;
    const named = cells.findIndex((cell) => cell.named !== undefined);
    this.select(named >= 0 ? named : Math.max(0, cells.findIndex((cell) => cell.class === 0)));
    this.frame.hidden = cells.length === 1;
    this.listen();
  }

  isAlarm(cell) {
    return this.data.classes[cell.class].alarm;
  }

  draw() {
    const {canvas, content} = this;
    if (this.frame.hidden) return;
    const pen = canvas.getContext('2d');
    const width = this.width = this.frame.clientWidth;
    const font = '12px system-ui, sans-serif';
    pen.font = font;
    let height;
    const all = shapes(content, this.data.lanes);
    for (const shape of all) {
      const isLast = shape === all.at(-1);
      const room = shape.pitchY > 3 ? 620 : 1100;
      if (!isLast && content.cells.length * shape.pitchX * shape.pitchY > width * room) continue;
      this.shape = shape;
      height = layOut(content, width, shape, (text) => pen.measureText(text).width) + 1;
      if (height <= room) break;
    }
    const scale = Math.min(window.devicePixelRatio, 16000 / height);
    Object.assign(canvas, {width: width * scale, height: height * scale});
    Object.assign(canvas.style, {width: `${width}px`, height: `${height}px`});
    pen.scale(scale, scale);
    Object.assign(pen, {font, textBaseline: 'middle'});
    const style = getComputedStyle(canvas);
    this.colour = (name) => style.getPropertyValue(`--${name}`);
    if (this.shape.pad) content.boxes.forEach((box) => this.drawBox(pen, box));
    Object.assign(pen, {textAlign: 'center', font: `${Math.min(12, this.shape.pitchY - 1)}px system-ui, sans-serif`});
    // Cells that touch and look alike are one stroke.
    const {cells} = content;
    const continues = (cell, last) => !this.shape.space && !cell.classes
      && cell.class === last.class && cell.y === last.y && cell.x === last.x + this.shape.pitchX;
    for (let first = 0, end; first < cells.length; first = end) {
      for (end = first + 1; end < cells.length && continues(cells[end], cells[end - 1]);) end++;
      this.drawCell(pen, cells[first], end - first);
    }
    this.ring();
  }

  drawBox(pen, box) {
    Object.assign(pen, {fillStyle: this.colour('panel'), strokeStyle: this.colour('rule')});
    pen.fillRect(box.x, box.y, box.width, box.height);
    pen.strokeRect(box.x + 0.5, box.y + 0.5, box.width - 1, box.height - 1);
    pen.fillStyle = this.colour('dim');
    if (this.shape.header) pen.fillText(box.name, box.x + 4, box.y + 11, box.width - 8);
  }

  drawCell(pen, cell, count) {
    const {pitchX, pitchY, space, lane: laneWidth} = this.shape;
    const fill = (index, x, width) => {
      const isMuted = pitchY < 10 && !laneWidth && this.data.classes[0].alarm && !this.data.classes[index].alarm;
      if (this.only < 0) pen.globalAlpha = isMuted ? 0.6 : 1;
      else pen.globalAlpha = this.only === index ? 1 : 0.15;
      pen.fillStyle = this.data.classes[index].colour;
      pen.fillRect(x, cell.y, width - space, pitchY - space);
    };
    const write = (text, x, width) => {
      if (pitchY < 8) return;
      pen.fillStyle = '#000';
      pen.fillText(text, x + (width - space) / 2, cell.y + pitchY / 2, width - space);
    };
    if (laneWidth) {
      const lanes = this.content.lanes(cell);
      lanes.forEach((index, lane) => {
        if (index < 0) return;
        fill(index, cell.x + lane * laneWidth, laneWidth);
        if (index !== lanes[lane - 1]) write(this.data.classes[index].letter, cell.x + lane * laneWidth, laneWidth);
      });
    } else {
      const index = cell.classes?.includes(this.only) ? this.only : cell.class;
      const {letter} = this.data.classes[index];
      fill(index, cell.x, pitchX * count);
      write(pitchY > 20 ? `${letter} ${cell.rank ?? cell.place.split(' ').at(-1)}` : letter, cell.x, pitchX);
    }
    pen.globalAlpha = 1;
  }

  // One small cell among thousands would not be seen.
  ring() {
    const {pitchX, pitchY, lane} = this.shape;
    const isWanted = (cell) => (this.only < 0 ? this.isAlarm(cell) : cell.class === this.only);
    const few = this.content.cells.filter(isWanted);
    this.rings.replaceChildren();
    if (lane || pitchY > 9 || few.length > 64) return;
    for (const {x, y} of few) {
      const {style} = element(this.rings, 'div', 'ring');
      Object.assign(style, {left: `${x + pitchX / 2}px`, top: `${y + pitchY / 2}px`});
    }
  }

  select(index) {
    const {pitchX, pitchY, space} = this.shape;
    const cell = this.content.cells[this.selected = index];
    const place = {left: cell.x, top: cell.y, width: pitchX - space, height: pitchY - space};
    for (const [name, value] of Object.entries(place)) this.cursor.style[name] = `${value}px`;
    this.readout.textContent = this.content.describe(cell);
    this.places.replaceChildren();
    if (this.detail) this.showLanes(cell);
    else if (this.data.classes[cell.class].source) this.showPlace('', cell.class);
  }

  showPlace(who, index) {
    const {letter, label, source} = this.data.classes[index];
    const row = element(this.places, 'li');
    row.textContent = `${letter}: ${who}${label}`;
    if (source) element(row, 'code').textContent = source;
  }

  showLanes(cell) {
    const named = new Set();
    eachMember(cell.named, (lane) => named.add(lane));
    if (named.size) this.readout.textContent += `: the verdict names ${named.size > 1 ? 'lanes' : 'lane'} ${cell.named}`;
    const lanes = this.content.lanes(cell);
    if (lanes.every((index, lane) => index < 0 || named.has(lane))) named.clear();
    for (const index of cell.classes) {
      const own = lanes.flatMap((it, lane) => (it === index ? [lane] : []));
      this.showPlace(`${own.length > 1 ? 'lanes' : 'lane'} ${asRanges(own)} `, index);
    }
    this.detail.replaceChildren();
    lanes.forEach((index, lane) => {
      const {colour = '', label = 'not running'} = this.data.classes[index] ?? {};
      const box = element(this.detail, 'span', named.has(lane) ? 'named' : index < 0 ? 'absent' : '');
      Object.assign(box, {textContent: lane, title: `lane ${lane} ${label}`});
      box.style.background = colour;
    });
  }

  nearest(x, y, isAllowed) {
    const {pitchX, pitchY} = this.shape;
    let best = this.selected, least = Infinity;
    this.content.cells.forEach((cell, index) => {
      const distance = (cell.x + pitchX / 2 - x) ** 2 + (cell.y + pitchY / 2 - y) ** 2;
      if (distance < least && isAllowed(cell)) [best, least] = [index, distance];
    });
    return best;
  }

  // The cell under the mouse, or -1.
  under({offsetX: x, offsetY: y}) {
    const {pitchX, pitchY} = this.shape;
    return this.content.cells.findIndex((it) => it.x <= x && x < it.x + pitchX && it.y <= y && y < it.y + pitchY);
  }

  // Shows the stacks of the selected rank.
  open() {
    const {rank} = this.content.cells[this.selected];
    if (rank === undefined || !filter) return;
    filter.value = rank;
    filterStacks();
  }

  move(key) {
    const {cells} = this.content;
    const {x, y} = cells[this.selected];
    const vertically = (sign) => this.nearest(
      x + this.shape.pitchX / 2, y + this.shape.pitchY / 2, (cell) => sign * (cell.y - y) > 0);
    switch (key) {
      case 'ArrowLeft': return Math.max(this.selected - 1, 0);
      case 'ArrowRight': return Math.min(this.selected + 1, cells.length - 1);
      case 'ArrowUp': return vertically(-1);
      case 'ArrowDown': return vertically(1);
      case 'Home': return 0;
      case 'End': return cells.length - 1;
      default: return -1;
    }
  }

  listen() {
    const {canvas} = this;
    canvas.addEventListener('mousemove', (event) => {
      const cell = this.content.cells[this.under(event)];
      canvas.title = cell ? this.content.describe(cell) : '';
      canvas.style.cursor = cell ? 'pointer' : '';
    });
    canvas.addEventListener('click', (event) => {
      const index = this.under(event);
      if (index < 0) return;
      this.select(index);
      this.open();
    });
    canvas.addEventListener('keydown', (event) => {
      if (event.key === 'Enter') this.open();
      const next = this.move(event.key);
      if (next < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      this.select(next);
      this.cursor.scrollIntoView({block: 'nearest'});
    });
    const redraw = () => { this.draw(); this.select(this.selected); };
    this.buttons.forEach((button, index) => button.addEventListener('click', () => {
      this.only = this.only === index ? -1 : index;
      this.buttons.forEach((each, at) => each.setAttribute('aria-pressed', at === this.only));
      const has = (cell) => (cell.classes ?? [cell.class]).includes(index);
      this.selected = Math.max(0, this.content.cells.findIndex(has));
      redraw();
    }));
    matchMedia('(prefers-color-scheme: dark)').addEventListener('change', redraw);
    addEventListener('resize', () => this.frame.clientWidth !== this.width && redraw());
  }
}

const filter = document.getElementById('filter');
const branches = [...document.querySelectorAll('.branch')];
const firstOpen = branches.map((branch) => branch.open);

// Numbers are ranks, as a report prints them. Other text keeps the stacks that have a frame with it.
function filterStacks() {
  const query = filter.value.trim().toLowerCase();
  // A set that is still being typed may end in a comma or a dash.
  const set = /^(?:ranks?)?(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)[,-]?$/.exec(query.replace(/\s/g, ''))?.[1];
  const wanted = ranges(set);
  const isText = query !== '' && !set;
  let shown = 0;
  const visit = (branch, isUnderMatch) => {
    const children = [...branch.children];
    let matches = isUnderMatch;
    for (const frame of children.filter((child) => child.classList.contains('frame'))) {
      const isFound = isText && frame.textContent.toLowerCase().includes(query);
      frame.classList.toggle('found', isFound);
      matches ||= isFound;
    }
    const below = children.filter((child) => child.classList.contains('branch'));
    const hasMatchBelow = below.map((child) => visit(child, matches)).includes(true);
    const hasRank = () => ranges(branch.dataset.ranks)
      .some(([first, last]) => wanted.some(([low, high]) => first <= high && low <= last));
    const isKept = query === '' || (isText ? matches || hasMatchBelow : hasRank());
    branch.hidden = !isKept;
    if (isKept && !hasMatchBelow) shown++;
    if (isKept && query !== '') branch.open = hasMatchBelow || shown <= 200;
    return isKept;
  };
  for (const root of document.getElementById('tree').children) visit(root, false);
  if (query === '') branches.forEach((branch, index) => { branch.open = firstOpen[index]; });
  const tally = shown === 1 ? '1 stack matches' : `${shown || 'no'} stacks match`;
  document.getElementById('matches').textContent = query === '' ? '' : tally;
  history.replaceState({filter: filter.value}, '');
}

if (filter) {
  filter.addEventListener('input', filterStacks);
  // A browser that comes back to the page may build it anew.
  addEventListener('pageshow', (event) => {
    if (event.persisted) return;
    filter.value = history.state?.filter ?? '';
    if (filter.value) filterStacks();
  });
  addEventListener('hashchange', () => history.replaceState({filter: filter.value}, ''));
  for (const [id, open] of [['fold', false], ['unfold', true]]) {
    document.getElementById(id).addEventListener('click', () => branches.forEach((it) => { it.open = open; }));
  }
  addEventListener('keydown', (event) => {
    if (event.key !== '/' || event.target === filter) return;
    event.preventDefault();
    filter.focus();
  });
}
for (const figure of document.querySelectorAll('.map')) new Plot(figure);
